//! A call's options as 64-bit words, for Fusion and for remote servers.

use burn_core::tensor::{BoolStore, DType};

/// Clients of earlier releases send these numbers: never change one.
const DTYPE_IDS: [(DType, u64); 16] = [
    (DType::F64, 0),
    (DType::F32, 1),
    (DType::Flex32, 2),
    (DType::F16, 3),
    (DType::BF16, 4),
    (DType::I64, 5),
    (DType::I32, 6),
    (DType::I16, 7),
    (DType::I8, 8),
    (DType::U64, 9),
    (DType::U32, 10),
    (DType::U16, 11),
    (DType::U8, 12),
    (DType::Bool(BoolStore::Native), 13),
    (DType::Bool(BoolStore::U8), 14),
    (DType::Bool(BoolStore::U32), 15),
];

/// A dtype that has no id gets one that no server accepts.
pub(super) fn dtype_id(dtype: DType) -> u64 {
    DTYPE_IDS.iter().find(|entry| entry.0 == dtype).map_or(u64::MAX, |entry| entry.1)
}

pub(super) fn dtype(word: u64) -> Option<DType> {
    DTYPE_IDS.iter().find(|entry| entry.1 == word).map(|entry| entry.0)
}

pub(super) fn size(word: u64) -> Option<usize> {
    word.try_into().ok()
}

pub(super) fn flag(word: u64) -> Option<bool> {
    (word <= 1).then_some(word == 1)
}

/// The remote tests replay the first release's calls. These are the numbers that those leave out.
#[test]
fn released_numbers_never_change() {
    use super::{
        Call, DecodeCall, Dims, IndexAction, IndexCall, InterleaveCall, OffsetsCall, Reduce,
        ReduceCall, ScanCall, SearchCall, SelectiveCall,
    };
    use crate::algebra::OperatorId;

    let scan = |operator: OperatorId, dtype: DType| {
        Call::Scan(ScanCall {
            position_dtype: DType::I64,
            ..ScanCall::new(operator, Dims(5), dtype)
        })
    };
    let mask = |store: BoolStore, chunk: Option<usize>| {
        Call::Offsets(OffsetsCall { len: 9, dtype: DType::Bool(store), chunk })
    };
    let selective = |reverse: bool, gradient: bool| {
        Call::Selective(SelectiveCall { reverse, dtype: DType::F16, gradient })
    };
    let reduce = |reduce: Reduce, include_self: bool, winners: bool| {
        Call::Reduce(ReduceCall { reduction: reduce.include_self(include_self), dim: 9, winners })
    };
    let pinned: [(Call, &[u64]); 16] = [
        (scan(OperatorId::LogSumExpParts, DType::Flex32), &[0, 13, 5, 0, 0, 0, 2, 5, 1]),
        (scan(OperatorId::LogSumExpGradient, DType::F32), &[0, 14, 5, 0, 0, 0, 1, 5, 1]),
        (mask(BoolStore::U8, None), &[1, 9, 14]),
        (mask(BoolStore::U32, None), &[1, 9, 15]),
        (mask(BoolStore::U32, Some(4)), &[8, 9, 15, 4]),
        (Call::Decode(DecodeCall { dim: 2, reverse: true, dtype: DType::BF16 }), &[9, 2, 1, 4]),
        (
            Call::Interleave(InterleaveCall { dim: 2, ends: [3, 0], ways: 4, splits: true }),
            &[11, 2, 3, 0, 4, 1],
        ),
        (selective(true, false), &[10, 1, 3, 0]),
        (selective(false, true), &[10, 0, 3, 1]),
        (Call::Index(IndexCall { action: IndexAction::ReadWon, dim: 9 }), &[5, 9]),
        (reduce(Reduce::Sum, true, false), &[6, 9, 0, 1, 0]),
        (reduce(Reduce::Mean, false, false), &[6, 9, 1, 0, 0]),
        (reduce(Reduce::Max, false, true), &[6, 9, 2, 0, 1]),
        (reduce(Reduce::Min, true, true), &[6, 9, 3, 1, 1]),
        (reduce(Reduce::Last, true, false), &[6, 9, 4, 1, 0]),
        (Call::Search(SearchCall { counts_equal: true, dtype: DType::I64 }), &[7, 1, 5]),
    ];
    for (call, words) in pinned {
        assert_eq!((&call.encode()[..], Call::decode(words)), (words, Some(call)));
    }
}

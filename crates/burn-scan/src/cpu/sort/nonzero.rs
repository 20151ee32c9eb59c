//! The positions of a mask's true elements. Eight steps of a lane are packed into a byte, whose positions come
//! from a table, so that no branch depends on the mask.

use std::ops::Range;

use burn_core::tensor::DType;
use fearless_simd::Level;

use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{Dims, NonzeroCall, Spec};
use crate::cpu::memory::output::{Finished, Output, Start};
use crate::cpu::parallel::{for_each_piece, items_per_task, threads_for};
use crate::cpu::simd::number::{Accumulator, Number};
use crate::cpu::{View, vectorized};

/// The steps that are packed at a time, and the most lanes that are packed side by side.
const STEPS: usize = 512;
const LANES: usize = 64;

/// For each byte, the places of its set bits.
static SET_BITS: [[i32; 8]; 256] = {
    let (mut table, mut byte) = ([[0; 8]; 256], 0);
    while byte < table.len() {
        let (mut rest, mut found) = (byte, 0);
        while rest != 0 {
            table[byte][found] = rest.trailing_zeros() as i32;
            (rest, found) = (rest & (rest - 1), found + 1);
        }
        byte += 1;
    }
    table
};

pub(crate) fn run(
    call: &NonzeroCall,
    mask: &View,
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    match call.dtype {
        DType::I64 => find::<i64>(call, mask, specs, simd_level),
        _ => find::<i32>(call, mask, specs, simd_level),
    }
}

fn find<T: Accumulator>(
    call: &NonzeroCall,
    mask: &View,
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let order = DimOrder::new(mask.spec.sizes(), &mask.strides, Dims::only(call.dim));
    let DimOrder { outer, len, inner, .. } = order;
    let padded = |spec: &Spec| -> Result<Output> {
        let output = Output::new(spec, &order.with_lanes_apart(call.dim))?;
        Ok(output.in_blocks(&Start::Zeros, 4096, || (), |(), _, block| block.fill(T::of_i64(-1))))
    };
    let (mut positions, mut counts) = (padded(&specs[0])?, padded(&specs[1])?);
    let mask = mask.source::<u8>(&order, mask.spec.sizes(), simd_level).to_dense();

    let lanes = items_per_task(outer * inner, len).next_multiple_of(inner.clamp(1, LANES));
    let mut rest = positions.elements_mut::<T>();
    let pieces = counts.elements_mut::<T>().chunks_mut(lanes).map(|counts| {
        (rest.split_off_mut(..counts.len() * call.size).expect("a row for each lane"), counts)
    });
    let packed = || [[0; LANES]; STEPS / 8];
    for_each_piece(pieces, threads_for(mask.len()), packed, |packed, task, (positions, counts)| {
        let mut done = 0;
        while done < counts.len() {
            let (slab, column) = ((task * lanes + done) / inner, (task * lanes + done) % inner);
            let columns = column..inner.min(column + LANES.min(counts.len() - done));
            let (slab, mut found) = (&mask[slab * len * inner..][..len * inner], [0; LANES]);
            vectorized(
                simd_level,
                #[inline(always)]
                || {
                    for (number, steps) in slab.chunks(STEPS * inner).enumerate() {
                        let bytes = pack(steps, inner, columns.clone(), packed);
                        for (lane, found) in found[..columns.len()].iter_mut().enumerate() {
                            let row = &mut positions[(done + lane) * call.size..][..call.size];
                            let bytes = packed[..bytes].iter().map(|bytes| bytes[lane]);
                            *found = append(bytes, number * STEPS, row, *found);
                        }
                    }
                },
            );
            for (lane, &found) in (done..).zip(&found[..columns.len()]) {
                counts[lane] = T::of_i64(found as i64);
                let row = positions[lane * call.size..][..call.size].iter_mut();
                row.skip(found).take(8).for_each(|position| *position = T::of_i64(-1));
            }
            done += columns.len();
        }
    });
    Ok(vec![positions.finish(), counts.finish()])
}

/// Packs some `columns` of `steps`, which are rows of `inner` zeros and ones. Gives each column's bytes.
#[inline(always)]
fn pack(steps: &[u8], inner: usize, columns: Range<usize>, packed: &mut [[u8; LANES]]) -> usize {
    let (whole, _) = steps[..if inner == 1 { steps.len() } else { 0 }].as_chunks::<8>();
    for (&eight, to) in whole.iter().zip(&mut *packed) {
        // The product has the lowest bit of each byte in its highest byte.
        to[0] = (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    }
    for (eight, to) in steps[8 * whole.len()..].chunks(8 * inner).zip(&mut packed[whole.len()..]) {
        *to = [0; LANES];
        for step in eight.chunks(inner).rev() {
            to.iter_mut().zip(&step[columns.clone()]).for_each(|(to, &bit)| *to = *to << 1 | bit);
        }
    }
    steps.len().div_ceil(8 * inner)
}

/// Appends the positions of the set bits, which count from `first`, to the `found` ones in `row`. Gives the
/// new count. It may spoil the eight elements that follow.
#[inline(always)]
fn append<T: Accumulator>(
    bytes: impl Iterator<Item = u8>,
    mut first: usize,
    row: &mut [T],
    mut found: usize,
) -> usize {
    for byte in bytes {
        let start = T::of_i64(first as i64);
        let positions = SET_BITS[usize::from(byte)].map(|bit| start.plus(bit.cast()));
        let rest = row.get_mut(found..).unwrap_or_default();
        match rest.first_chunk_mut() {
            Some(eight) => *eight = positions,
            None => rest.iter_mut().zip(positions).for_each(|(to, position)| *to = position),
        }
        (first, found) = (first + 8, found + byte.count_ones() as usize);
    }
    found
}

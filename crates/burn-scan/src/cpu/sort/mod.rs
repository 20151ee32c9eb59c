//! Sorting, with the standard library's sort on numbers that hold a key above a position.

mod keys;
pub(super) mod nonzero;
pub(super) mod search;
mod select;

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::memory::output::{Finished, Output, Start};
use super::memory::scratch;
use super::parallel::{for_each_piece, items_per_task, threads_for};
use super::simd::number::Number;
use super::{View, with_bits};
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{SortCall, Spec};
use keys::{Bits, KeyOrder, Ranked};
use select::Selector;

pub(super) fn run(
    call: &SortCall,
    x: &View,
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    with_bits!(x.spec.dtype, |B| sort::<B>(call, x, specs, simd_level))
}

fn sort<B: Bits>(
    call: &SortCall,
    x: &View,
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let mut values = zeros::<B>(&specs[0])?;
    let is_wide = call.position_dtype == DType::I64;
    let mut positions = if is_wide { zeros::<u64>(&specs[1]) } else { zeros::<u32>(&specs[1]) }?;
    if values.elements > 0 {
        let (order, k) = (DimOrder::rows(x.spec.sizes()), call.k);
        let (source, len, lanes) = (
            x.bits::<B>(&order, simd_level),
            x.spec.sizes()[x.strides.len() - 1],
            values.elements / k,
        );
        let (key_order, threads) =
            (KeyOrder::new(x.spec.dtype, call.descending), threads_for(source.elements));
        let bytes: &mut [u8] = match is_wide {
            true => bytemuck::cast_slice_mut(positions.elements_mut::<u64>()),
            false => bytemuck::cast_slice_mut(positions.elements_mut::<u32>()),
        };
        let (batch, position_size) = (items_per_task(lanes, len), call.position_dtype.size());
        let pieces = values
            .elements_mut::<B>()
            .chunks_mut(batch * k)
            .zip(bytes.chunks_mut(batch * k * position_size));
        // The threads that get no lanes help to sort the others'.
        let sharing = threads / threads.min(pieces.len());
        let scratch = || {
            let copy = scratch::zeroed(if source.dense_memory().is_some() { 0 } else { len });
            (Selector::new(key_order, len, k, sharing, simd_level), copy)
        };
        for_each_piece(pieces, threads, scratch, |(selector, copy), task, (values, positions)| {
            let outputs = values.chunks_mut(k).zip(positions.chunks_mut(k * position_size));
            for (number, (values, positions)) in (task * batch..).zip(outputs) {
                let lane =
                    source.borrow(number * len, len).unwrap_or_else(|| source.row(number, copy));
                let first = selector.first_in_order(lane);
                values
                    .iter_mut()
                    .zip(first)
                    .for_each(|(value, ranked)| *value = lane[ranked.position()]);
                if is_wide {
                    write::<u64, _>(first, positions)
                } else {
                    write::<u32, _>(first, positions)
                }
            }
        });
    }
    Ok(vec![values.finish(), positions.finish()])
}

/// All threads clear it, which gets it huge pages.
fn zeros<T: Number>(spec: &Spec) -> Result<Output<'static>> {
    let output = Output::new(spec, &DimOrder::rows(spec.sizes()))?;
    Ok(output.in_blocks(&Start::<T>::Zeros, usize::MAX, || (), |(), _, _| ()))
}

fn write<P: Number, R: Ranked>(first: &[R], positions: &mut [u8]) {
    let positions: &mut [P] = bytemuck::cast_slice_mut(positions);
    positions
        .iter_mut()
        .zip(first)
        .for_each(|(to, ranked)| *to = P::of_i64(ranked.position() as i64));
}

//! Segment offsets, checked and turned into a mask.

use std::ops::Range;

use fearless_simd::Level;

use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::{Result, require};
use crate::call::{Dims, OffsetsCall, Spec};
use crate::cpu::View;
use crate::cpu::memory::output::{Finished, Output};
use crate::cpu::memory::scratch;

pub(crate) fn mark(
    call: &OffsetsCall,
    offsets: &View,
    mask: &Spec,
    simd_level: Level,
) -> Result<Finished> {
    let segments = segments(offsets, call.len, simd_level)?;
    let mut output = Output::zeroed(mask, &DimOrder::new(&[call.len], &[1], Dims::only(0)))?;
    let marks = output.elements_mut::<u8>();
    let chunk = call.chunk_size();
    for Range { start, end } in segments.into_iter().filter(|segment| !segment.is_empty()) {
        let first = if call.chunks_follow_segments { start } else { start.next_multiple_of(chunk) };
        (first..end).step_by(chunk).for_each(|step| marks[step] = 1);
        marks[start] = call.marks_segments.into();
    }
    Ok(output.finish())
}

/// The tokens of each sequence, counted through the batch. With offsets the batch is 1.
pub(crate) fn sequences(
    offsets: Option<&View>,
    [batch, len]: [usize; 2],
    simd_level: Level,
) -> Result<Vec<Range<usize>>> {
    match offsets {
        Some(offsets) => segments(offsets, len, simd_level),
        None => Ok(scratch::collected((0..batch).map(|row| row * len..(row + 1) * len))),
    }
}

/// The segments between the offsets, and then what follows the last. They cover `0..len`.
pub(crate) fn segments(offsets: &View, len: usize, simd_level: Level) -> Result<Vec<Range<usize>>> {
    let offsets = offsets.list::<i64>(simd_level).to_dense();
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    require!(first == 0, "offsets must start at 0, not {first}");
    for pair in offsets.windows(2) {
        require!(
            pair[0] <= pair[1],
            "offsets must not decrease, but {} follows {}",
            pair[1],
            pair[0]
        );
    }
    require!(last <= len as i64, "offsets must end by the lane's length, {len}, not at {last}");
    let mut segments = scratch::with_capacity(offsets.len());
    segments.extend(offsets.windows(2).map(|pair| pair[0] as usize..pair[1] as usize));
    segments.push(last as usize..len);
    Ok(segments)
}

//! Copies the rows that the indices name.

use std::mem::MaybeUninit;

use fearless_simd::Level;

use super::checked::{CheckedIndices, Index, row};
use crate::call::Spec;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::cpu::memory::output::{Finished, Output};
use crate::cpu::memory::view::Source;
use crate::cpu::parallel::for_each_range;
use crate::cpu::simd::number::Number;
use crate::cpu::simd::prefetch;
use crate::cpu::simd::prefetch::ROWS_AHEAD;
use crate::cpu::{View, with_bits};

/// So few items of a slab cost less than a loop over them, so the loop goes over the slabs.
const FEW: usize = 4;

pub(super) fn run<I: Index>(
    table: &View,
    targets: &CheckedIndices<I>,
    spec: &Spec,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    let mut output = Output::new(spec, order)?;
    if output.elements > 0 {
        with_bits!(spec.dtype, |Bits| fill(
            &table.bits::<Bits>(order, simd_level),
            targets,
            &mut output
        ));
    }
    // SAFETY: `fill` writes every item of every slab.
    Ok(unsafe { output.assume_written() })
}

fn fill<T: Number, I: Index>(table: &Source<T>, targets: &CheckedIndices<I>, output: &mut Output) {
    let CheckedIndices { rows, items, width, has_ignored, .. } = *targets;
    // A table that is not dense is copied only if that costs no more than the output does.
    let dense = match table.elements <= output.elements {
        true => Some(table.to_dense()),
        false => table.borrow(0, table.elements).map(Into::into),
    };
    if let Some(dense) = dense.as_ref().filter(|_| width == 1 && items < FEW && !has_ignored) {
        return for_each_range(
            targets.slabs,
            items,
            || (),
            |(), slabs| {
                // SAFETY: these slabs are in no other range.
                let to = unsafe {
                    output.slice::<MaybeUninit<T>>(slabs.start * items, slabs.len() * items)
                };
                for item in 0..items {
                    for (to, slab) in to[item..].iter_mut().step_by(items).zip(slabs.clone()) {
                        to.write(dense[slab * rows + row(targets.of_slab(slab)[item])]);
                    }
                }
            },
        );
    }
    targets.for_each_run(output, |slab, run, to| {
        let (start, indices) = (slab * rows * width, &targets.of_slab(slab)[run]);
        if let Some(dense) = &dense {
            let slab = &dense[start..][..rows * width];
            return match has_ignored {
                true => copy_rows_or_zeros(slab, indices, width, to),
                // SAFETY: no item is ignored, so every index is below `rows`.
                false if width == 1 => unsafe { copy_elements(slab, indices, to) },
                false => copy_rows(slab, indices, width, to),
            };
        }
        for (to, &index) in to.chunks_exact_mut(width).zip(indices) {
            if row(index) == rows {
                to.fill(MaybeUninit::zeroed());
                continue;
            }
            table.fill(start + row(index) * width, to);
        }
    });
}

/// An ignored item reads zeros.
fn copy_rows_or_zeros<T: Number, I: Index>(
    slab: &[T],
    indices: &[I],
    width: usize,
    to: &mut [MaybeUninit<T>],
) {
    for (to, &index) in to.chunks_exact_mut(width).zip(indices) {
        match (slab.get(row(index) * width..(row(index) + 1) * width), to) {
            (Some(&[value]), [to]) => _ = to.write(value),
            (Some(values), to) => _ = to.write_copy_of_slice(values),
            (None, to) => to.fill(MaybeUninit::zeroed()),
        }
    }
}

/// # Safety
///
/// Each index must name an element of the slab.
unsafe fn copy_elements<T: Copy, I: Index>(slab: &[T], indices: &[I], to: &mut [MaybeUninit<T>]) {
    for (to, &index) in to.iter_mut().zip(indices) {
        // SAFETY: the caller vouches for the index. Checking it again would make this 1.4 times as slow.
        to.write(unsafe { *slab.get_unchecked(row(index)) });
    }
}

fn copy_rows<T: Copy, I: Index>(
    slab: &[T],
    indices: &[I],
    width: usize,
    to: &mut [MaybeUninit<T>],
) {
    // A constant size is copied inline, and many rows can then be awaited from memory at once.
    match width {
        2 => copy_rows_of(slab, indices, 2, to),
        4 => copy_rows_of(slab, indices, 4, to),
        8 => copy_rows_of(slab, indices, 8, to),
        16 => copy_rows_of(slab, indices, 16, to),
        32 => copy_rows_of(slab, indices, 32, to),
        _ => copy_rows_of(slab, indices, width, to),
    }
}

#[inline(always)]
fn copy_rows_of<T: Copy, I: Index>(
    slab: &[T],
    indices: &[I],
    width: usize,
    to: &mut [MaybeUninit<T>],
) {
    let mut ahead = indices.iter().skip(ROWS_AHEAD);
    for (to, &index) in to.chunks_exact_mut(width).zip(indices) {
        if let Some(&ahead) = ahead.next() {
            prefetch::row(slab, row(ahead), width);
        }
        to.write_copy_of_slice(&slab[row(index) * width..][..width]);
    }
}

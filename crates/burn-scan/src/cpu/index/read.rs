//! Copies the rows that the indices name.

use std::mem::MaybeUninit;

use fearless_simd::Level;

use super::targets::{Index, Targets, row};
use crate::call::Spec;
use crate::call::layout::DimOrder;
use crate::call::refusal::Result;
use crate::cpu::number::Number;
use crate::cpu::output::{Finished, Output};
use crate::cpu::parallel::for_each_range;
use crate::cpu::prefetch::{self, ROWS_AHEAD};
use crate::cpu::view::Source;
use crate::cpu::{View, with_bits};

/// So few items of a slab cost less than a loop over them, so the loop goes over the slabs.
const FEW: usize = 4;

pub(super) fn run<I: Index>(
    table: &View,
    targets: &Targets<I>,
    spec: &Spec,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    let output = Output::new(spec, order)?;
    if output.elements > 0 {
        with_bits!(spec.dtype, |Bits| fill(
            &table.bits::<Bits>(order, simd_level),
            targets,
            &output
        ));
    }
    // SAFETY: `fill` writes every item of every slab.
    Ok(unsafe { output.finish() })
}

fn fill<T: Number, I: Index>(table: &Source<T>, targets: &Targets<I>, output: &Output) {
    let Targets { rows, items, width, has_ignored, .. } = *targets;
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
    targets.for_each_run(|slab, run| {
        let (flat, count) = ((slab * items + run.start) * width, run.len() * width);
        // SAFETY: these items are in no other run.
        let to = unsafe { output.slice::<MaybeUninit<T>>(flat, count) };
        let (start, indices) = (slab * rows * width, &targets.of_slab(slab)[run]);
        if let Some(dense) = &dense {
            let slab = &dense[start..][..rows * width];
            return match has_ignored {
                true => copy_rows_or_zeros(slab, indices, width, to),
                // SAFETY: no item is ignored, so every index of the targets is below `rows`.
                false => unsafe { copy_rows(slab, indices, width, to) },
            };
        }
        for (to, &index) in to.chunks_exact_mut(width).zip(indices) {
            if row(index) == rows {
                to.fill(MaybeUninit::zeroed());
                continue;
            }
            // SAFETY: `to` is `width` elements of a new tensor.
            unsafe { table.read_raw(start + row(index) * width, to.as_mut_ptr().cast(), width) }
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
/// Each index must name a row of the slab.
unsafe fn copy_rows<T: Copy, I: Index>(
    slab: &[T],
    indices: &[I],
    width: usize,
    to: &mut [MaybeUninit<T>],
) {
    // A constant size is copied inline, and many rows can then be awaited from memory at once.
    // SAFETY: passed on from the caller.
    unsafe {
        match width {
            1 => copy_rows_of(slab, indices, 1, to),
            2 => copy_rows_of(slab, indices, 2, to),
            4 => copy_rows_of(slab, indices, 4, to),
            8 => copy_rows_of(slab, indices, 8, to),
            16 => copy_rows_of(slab, indices, 16, to),
            32 => copy_rows_of(slab, indices, 32, to),
            _ => copy_rows_of(slab, indices, width, to),
        }
    }
}

/// # Safety
///
/// As for [`copy_rows`].
#[inline(always)]
unsafe fn copy_rows_of<T: Copy, I: Index>(
    slab: &[T],
    indices: &[I],
    width: usize,
    to: &mut [MaybeUninit<T>],
) {
    let mut ahead = indices.iter().skip(ROWS_AHEAD);
    for (to, &index) in to.chunks_exact_mut(width).zip(indices) {
        if width > 1
            && let Some(&ahead) = ahead.next()
        {
            prefetch::row(slab, row(ahead), width);
        }
        let start = row(index) * width;
        // SAFETY: the caller vouches for the row. A second check would be half of a `gather`'s work.
        to.write_copy_of_slice(unsafe { slab.get_unchecked(start..start + width) });
    }
}

//! Copies rows between a whole and its interleaved parts.

use std::mem::MaybeUninit;

use fearless_simd::Level;

use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{InterleaveCall, Spec, StridedSteps};
use crate::cpu::memory::output::{Finished, Output};
use crate::cpu::memory::view::Source;
use crate::cpu::parallel::for_each_range;
use crate::cpu::simd::number::Number;
use crate::cpu::{View, with_bits};

/// A shorter row takes less time to copy than to find in a view.
const LONG_ROW: usize = 32;

pub(crate) fn run(
    call: &InterleaveCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let whole = if call.splits { &inputs[0].spec } else { &specs[0] };
    let order = DimOrder::row_major(whole.sizes(), call.dim);
    let outputs: Vec<Output> =
        specs.iter().map(|spec| Output::new(spec, &order)).collect::<Result<_>>()?;
    if !whole.sizes().contains(&0) {
        let parts = Vec::from_iter(call.parts(order.len).zip(outputs.iter().cycle()));
        for (input, parts) in inputs.iter().zip(parts.chunks(outputs.len())) {
            with_bits!(whole.dtype, |T| copy::<T>(
                &input.bits(&order, simd_level),
                parts,
                &order,
                call.splits
            ));
        }
    }
    // SAFETY: each step of the whole is a step of one part.
    Ok(outputs.into_iter().map(|output| unsafe { output.assume_written() }).collect())
}

/// From the whole to each part's output if it `splits`, and else from a part to the whole.
fn copy<T: Number>(
    source: &Source<T>,
    parts: &[(StridedSteps, &Output)],
    order: &DimOrder,
    splits: bool,
) {
    let inner = order.inner;
    let dense = (inner < LONG_ROW).then(|| source.to_dense());
    for &(StridedSteps { first, count, stride }, output) in parts {
        for_each_range(
            order.outer * count,
            inner,
            || (),
            |(), rows| {
                let (mut outer, mut step) = (rows.start / count, rows.start % count);
                for row in rows {
                    let in_whole = outer * order.len + first + step * stride;
                    let (from, to) = if splits { (in_whole, row) } else { (row, in_whole) };
                    // SAFETY: each row of a new tensor is written once.
                    let to = unsafe { output.slice::<MaybeUninit<T>>(to * inner, inner) };
                    match &dense {
                        Some(dense) if inner == 1 => _ = to[0].write(dense[from]),
                        Some(dense) => _ = to.write_copy_of_slice(&dense[from * inner..][..inner]),
                        None => _ = source.fill(from * inner, to),
                    }
                    (outer, step) =
                        if step + 1 == count { (outer + 1, 0) } else { (outer, step + 1) };
                }
            },
        );
    }
}

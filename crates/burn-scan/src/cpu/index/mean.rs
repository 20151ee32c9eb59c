//! Means, and sums that leave the table's own values out. Both need each row's count.

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::add;
use super::blocks::Addend;
use super::targets::{Index, Targets, row};
use crate::algebra::dtype::accumulator;
use crate::call::layout::DimOrder;
use crate::call::refusal::Result;
use crate::call::{Reduce, Reduction, Spec};
use crate::cpu::convert::writer;
use crate::cpu::number::Accumulator;
use crate::cpu::output::{Finished, Output};
use crate::cpu::{View, scratch};

pub(super) fn run<I: Index>(
    reduction: Reduction,
    inputs: &[View],
    targets: &Targets<I>,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    let dtype = inputs[0].spec.dtype;
    // Signed integers add as the unsigned ones with the same bits do.
    let run = match accumulator(dtype, dtype) {
        DType::F32 => run_as::<f32, f32, I>,
        DType::F64 => run_as::<f64, f64, I>,
        DType::I32 => run_as::<i32, u32, I>,
        DType::U32 => run_as::<u32, u32, I>,
        DType::I64 => run_as::<i64, u64, I>,
        _ => run_as::<u64, u64, I>,
    };
    run(reduction, inputs, targets, order, simd_level)
}

fn run_as<A: Accumulator, Bits: Addend, I: Index>(
    Reduction { reduce, include_self }: Reduction,
    inputs: &[View],
    targets: &Targets<I>,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    let (first, spec) = (&inputs[0], &inputs[0].spec);
    let [table, values] =
        [first, &inputs[1]].map(|input| input.source::<A>(order, input.spec.sizes(), simd_level));
    let wide = Spec { dtype: A::DTYPE, ..spec.clone() };
    let sums = Output::over_or_copy(first, &table, &wide, order)?;
    if sums.elements > 0 {
        if !include_self {
            change_by_count(&sums, targets, |sum: A, count| A::choose(count > 0, A::zeroed(), sum));
        }
        let values = values.to_dense();
        add::to_ready::<Bits, I>(&sums, bytemuck::cast_slice(&values), targets, simd_level);
        if reduce == Reduce::Mean {
            let own = u32::from(include_self);
            change_by_count(&sums, targets, |sum: A, count| mean(sum, (count + own).max(1)));
        }
    }
    if wide == *spec {
        // SAFETY: it began as the table.
        return Ok(unsafe { sums.finish() });
    }
    let output = Output::over(first, spec, order).map_or_else(|| Output::new(spec, order), Ok)?;
    let count = output.elements;
    // SAFETY: both have `count` elements, of the writer's two types, and the sums are a new tensor.
    unsafe {
        writer::<A>(spec.dtype)(simd_level, sums.part(0, count), 1, output.part(0, count), count);
        Ok(output.finish())
    }
}

#[inline(always)]
fn mean<A: Accumulator>(sum: A, count: u32) -> A {
    let count = A::of_i64(count.into());
    let quotient = sum.divided_by(count);
    let was_rounded_up = !A::FLOAT && quotient.times(count) > sum;
    if was_rounded_up { quotient.minus(sum.constant(1)) } else { quotient }
}

/// Changes each element by how many values name it. `change` must keep one that none names.
fn change_by_count<A: Accumulator, I: Index>(
    table: &Output,
    targets: &Targets<I>,
    change: impl Fn(A, u32) -> A + Sync,
) {
    let Targets { rows, width, .. } = *targets;
    let count = |slab: usize| {
        let mut counts = scratch::zeroed::<u32>(rows);
        targets.of_slab(slab).iter().for_each(|&index| counts[row(index)] += 1);
        counts
    };
    let shared = targets.is_shared().then(|| count(0));
    targets.for_each_part(rows * width, Vec::new, |own_counts, slab, own| {
        // SAFETY: they are initialised, and these rows are in no other part.
        let part =
            unsafe { table.slice::<A>((slab * rows + own.start) * width, own.len() * width) };
        let counts = &shared.as_ref().unwrap_or_else(|| {
            *own_counts = count(slab);
            own_counts
        })[own];
        if width == 1 {
            return part
                .iter_mut()
                .zip(counts)
                .for_each(|(sum, &count)| *sum = change(*sum, count));
        }
        for (row, &count) in part.chunks_exact_mut(width).zip(counts).filter(|row| *row.1 > 0) {
            row.iter_mut().for_each(|sum| *sum = change(*sum, count));
        }
    });
}

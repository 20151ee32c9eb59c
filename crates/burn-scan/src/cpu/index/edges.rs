//! Reduces the rows that edges read. The edges are sorted by the row that they enter, and each row is then reduced
//! as in a reduction at indices.

use std::hint::select_unpredictable;

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::add::sort_by_row;
use super::blocks::{Addend, BlockSums, add_row};
use super::ends::{Rows, resolve};
use super::messages::{Messages, Scratch};
use super::rows::within;
use super::winners::challenge;
use crate::algebra::Value;
use crate::algebra::dtype::MEAN_SCALE;
use crate::algebra::tree::INDEX_BLOCK;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::call::{EdgePass, EdgesCall, Reduce, Spec};
use crate::cpu::memory::output::{Finished, Output, Start};
use crate::cpu::memory::scratch;
use crate::cpu::memory::writer::narrowed;
use crate::cpu::parallel::{for_each_piece, items_per_task, threads_for};
use crate::cpu::simd::number::Accumulator;
use crate::cpu::simd::prefetch;
use crate::cpu::{View, vectorized};

/// How many edges ahead a row is asked for, to cover the wait for memory.
const EDGES_AHEAD: usize = 8;
/// An edge's own numbers lie anywhere too, and must have come before its row can be asked for.
const ENDS_AHEAD: usize = 3 * EDGES_AHEAD;

pub(crate) fn run(
    call: &EdgesCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let run = if specs[0].dtype == DType::F64 { run_as::<f64> } else { run_as::<f32> };
    run(call, inputs, specs, simd_level)
}

fn run_as<A: Accumulator + Addend>(
    call: &EdgesCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let inputs = call.name(inputs).expect("a checked call");
    let [sources, targets] = &resolve(call, &inputs, simd_level)?;
    let (order, edges) = (DimOrder::rows(specs[0].sizes()), sources.len());
    let wide = Spec { dtype: A::DTYPE, ..specs[0].clone() };
    // Zeros that few edges reach are best never written.
    let mut output = match 4 * edges < wide.shape[0] {
        true => Output::zeroed(&wide, &order)?,
        false => Output::new(&wide, &order)?.in_blocks(
            &Start::<A>::Zeros,
            usize::MAX,
            || (),
            |(), _, _| (),
        ),
    };
    let mut winners = specs.get(1).map(|spec| Output::zeroed(spec, &order)).transpose()?;

    let is_forward = matches!(call.pass, EdgePass::Forward { .. });
    let (from, to) = if is_forward { (sources, targets) } else { (targets, sources) };
    let weights = inputs.weights.filter(|_| inputs.upstream.is_none());
    let heads =
        inputs.weights.and_then(|weights| weights.spec.sizes().get(1).copied()).unwrap_or(1);
    let messages = Messages::<A> {
        table: Rows::new(inputs.upstream.unwrap_or(inputs.x), edges, simd_level),
        from,
        weights: weights.map(|weights| weights.rows(weights.spec.sizes(), simd_level).to_dense()),
        heads,
        head_width: inputs.x.spec.sizes()[1..].iter().product::<usize>() / heads.max(1),
        winners: inputs.winners.map(|winners| Rows::new(winners, edges, simd_level)),
        simd_level,
    };
    if output.elements > 0 && messages.table.width > 0 {
        if call.pass == EdgePass::OfWeights {
            messages.dot(
                &Rows::new(inputs.x, edges, simd_level),
                sources,
                call.rows,
                output.elements_mut(),
            );
        } else {
            let winners = winners.as_mut().map_or(&mut [][..], Output::elements_mut);
            messages.reduce(call.kernels_reduce(), to, output.elements_mut(), winners);
        }
    }
    let output = narrowed::<A>(output, &specs[0], None, &order, simd_level)?;
    Ok([output].into_iter().chain(winners.map(Output::finish)).collect())
}

impl<A: Accumulator + Addend> Messages<'_, A> {
    /// Reduces the messages into the rows of `output`, which are zeros, that they go `to`. `winners` may be empty.
    fn reduce(&self, reduce: Reduce, to: &[i32], output: &mut [A], winners: &mut [i32]) {
        let (width, rows) = (self.table.width, output.len() / self.table.width);
        let (sorted, work) = (sort_by_row(to, rows), to.len() * width + 1);
        let batch = items_per_task(rows, work.div_ceil(rows));
        let mut winners = winners.chunks_mut(batch * width);
        let pieces = output.chunks_mut(batch * width).map(|output| (output, winners.next()));
        let scratch = || (self.scratch(), BlockSums::<A>::new(1, width, sorted.len()));
        for_each_piece(
            pieces,
            threads_for(work),
            scratch,
            |(scratch, sums), task, (output, mut winners)| {
                let entries = &sorted[within(&sorted, &(task * batch..(task + 1) * batch))];
                let [mut ahead, mut further] =
                    [EDGES_AHEAD, ENDS_AHEAD].map(|skipped| entries.iter().skip(skipped));
                vectorized(
                    self.simd_level,
                    #[inline(always)]
                    || {
                        for group in entries.chunk_by(|left, right| left.0 == right.0) {
                            let first = (group[0].0 - task * batch) * width;
                            let row = &mut output[first..][..width];
                            let has_blocks = !reduce.selects() && group.len() >= INDEX_BLOCK;
                            if has_blocks {
                                sums.start(0, group.len(), row);
                            }
                            for &(_, edge) in group {
                                if let Some(&(_, edge)) = further.next() {
                                    prefetch::whole_row(self.from, edge, 1);
                                    self.weights.iter().for_each(|weights| {
                                        prefetch::whole_row(weights, edge, self.heads)
                                    });
                                }
                                if let Some(&(_, edge)) = ahead.next() {
                                    self.prefetch(edge);
                                }
                                // Most products go straight into their sum.
                                if let (Some(weights), None, false) =
                                    (&self.weights, &self.winners, has_blocks || reduce.selects())
                                {
                                    let from =
                                        self.table.get(self.from[edge] as usize, &mut scratch.read);
                                    self.weigh(
                                        from,
                                        &weights[edge * self.heads..],
                                        row,
                                        Value::plus,
                                    );
                                    continue;
                                }
                                let message = self.get(edge, scratch);
                                if reduce.selects() {
                                    let winners = winners
                                        .as_mut()
                                        .map(|winners| &mut winners[first..][..width]);
                                    challenge(
                                        reduce,
                                        row,
                                        winners,
                                        message,
                                        edge,
                                        edge == group[0].1,
                                    );
                                } else if has_blocks {
                                    sums.add(0, message);
                                } else {
                                    add_row(row, message);
                                }
                            }
                            if has_blocks {
                                sums.finish(0, row);
                            }
                            if reduce == Reduce::Mean {
                                let count = A::of_i64(group.len() as i64);
                                row.iter_mut().for_each(|sum| *sum = sum.divided_by(count));
                                if !row.iter().fold(true, |are_finite, mean| {
                                    are_finite & mean.minus(*mean).is_zero()
                                }) {
                                    self.mend_overflows(group, row, scratch);
                                }
                            }
                        }
                    },
                );
            },
        );
    }

    /// Finds each of a row's `means` again that is not finite, from terms that are scaled down.
    #[cold]
    fn mend_overflows(&self, group: &[(usize, usize)], means: &mut [A], scratch: &mut Scratch<A>) {
        let (mut sums, scale) = (scratch::zeroed::<f64>(means.len()), f64::from(MEAN_SCALE));
        for &(_, edge) in group {
            sums.iter_mut()
                .zip(self.get(edge, scratch))
                .for_each(|(sum, value)| *sum += value.cast::<f64>() * scale);
        }
        for (mean, sum) in means.iter_mut().zip(sums).filter(|(mean, _)| !mean.is_finite()) {
            *mean = A::of_f64(sum / group.len() as f64 / scale);
        }
    }

    /// For each edge that comes from one of the `rows`, and for each head, the dot product of its message and the row
    /// of `x` at its source.
    fn dot(&self, x: &Rows<A>, sources: &[i32], rows: usize, output: &mut [A]) {
        let (width, edges) = (self.table.width, sources.len());
        let (batch, head_width) = (items_per_task(edges, width), self.head_width);
        let scratch = || (self.scratch(), scratch::zeroed::<A>(width));
        for_each_piece(
            output.chunks_mut(batch * self.heads),
            threads_for(edges * width),
            scratch,
            |(scratch, read), task, output| {
                vectorized(
                    self.simd_level,
                    #[inline(always)]
                    || {
                        let pairs = output.chunks_exact_mut(self.heads).zip(task * batch..);
                        for (products, edge) in
                            pairs.filter(|&(_, edge)| (self.from[edge] as usize) < rows)
                        {
                            if let Some(&source) = sources.get(edge + EDGES_AHEAD) {
                                self.prefetch(edge + EDGES_AHEAD);
                                x.prefetch(source as usize);
                            }
                            let (upstream, x) =
                                (self.get(edge, scratch), x.get(sources[edge] as usize, read));
                            for (head, product) in products.iter_mut().enumerate() {
                                let columns = head * head_width..(head + 1) * head_width;
                                *product = dot(&upstream[columns.clone()], &x[columns]);
                            }
                        }
                    },
                );
            },
        );
    }
}

/// A column without a gradient adds nothing, even if `x` is infinite there, as it is where a maximum is masked.
#[inline(always)]
fn dot<A: Accumulator>(upstream: &[A], x: &[A]) -> A {
    let term =
        |upstream: A, x: A| select_unpredictable(upstream.is_zero(), upstream, upstream.times(x));
    let ((upstream, last_upstream), (x, last_x)) = (upstream.as_chunks::<8>(), x.as_chunks::<8>());
    let mut sums = [A::zeroed(); 8];
    for (upstream, x) in upstream.iter().zip(x) {
        (0..8).for_each(|slot| sums[slot] = sums[slot].plus(term(upstream[slot], x[slot])));
    }
    let [a, b, c, d] = std::array::from_fn(|slot| sums[slot].plus(sums[slot + 4]));
    let total = a.plus(c).plus(b.plus(d));
    last_upstream
        .iter()
        .zip(last_x)
        .fold(total, |total, (&upstream, &x)| total.plus(term(upstream, x)))
}

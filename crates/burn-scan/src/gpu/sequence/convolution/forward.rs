//! `y` and the last states, in one launch.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::job::{ConvolutionJob, Extended, Layout, load_tap, whole};
use crate::gpu::arithmetic::math::exp;
use crate::gpu::arithmetic::rounding::narrow_vector;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{buffer, sequence, types};
use crate::gpu::device::view::FlatView;

/// In a backward pass there are no `last` states, and `output` gets the gradient of what SiLU was given.
pub(super) fn launch(job: &ConvolutionJob, output: &CubeTensor, last: Option<&CubeTensor>) {
    let (layout, [offset, wide_offset]) = job.bind_layout();
    let (extended, [x, state]) = job.bind_extended();
    let (weight, bias, upstream) = (job.inputs.weight, job.inputs.bias, job.inputs.of_output);
    let [bias_dtype, upstream_dtype] =
        [bias, upstream].map(|tensor| tensor.unwrap_or(weight).dtype);
    let last = last.filter(|_| job.state_rows() > 0);
    // The tokens of a run share the loads of the weight.
    let run = if job.vector > 4 { 4 } else { 8 };
    let rows = job.sizes.tokens().div_ceil(run) + last.map_or(0, |_| job.state_rows());
    // SAFETY: a unit writes its own tokens or its own row of a state, if it has any. It reads the states'
    // rows, and tokens from its sequence's start up to its own.
    unsafe {
        convolve::launch_unchecked(
            &output.client,
            job.limits.grid_of_units(rows * job.vectors()),
            cube_dim(),
            job.vector,
            layout,
            extended,
            whole(weight).view(1),
            sequence(bias.map(|bias| whole(bias).view(1))),
            sequence(upstream.map(|upstream| whole(upstream).view(job.vector))),
            buffer(output),
            sequence(last.map(buffer)),
            run,
            job.silu,
            types([
                x,
                state,
                weight.dtype,
                bias_dtype,
                upstream_dtype,
                output.dtype,
                job.wide,
                offset,
                wide_offset,
            ]),
        );
    }
}

#[cube(launch_unchecked)]
fn convolve<
    X: Numeric,
    S: Numeric,
    E: Numeric,
    B: Numeric,
    U: Numeric,
    O: Numeric,
    A: Float,
    I: Numeric,
    W: Numeric,
    N: Size,
>(
    layout: &Layout<I>,
    extended: &Extended<X, S, N>,
    weight: &FlatView<E, Const<1>>,
    bias: &Sequence<FlatView<B, Const<1>>>,
    upstream: &Sequence<FlatView<U, N>>,
    output: &mut [Vector<O, N>],
    last: &mut Sequence<Box<[Vector<O, N>]>>,
    #[comptime] run: usize,
    #[comptime] silu: bool,
    #[define(X, S, E, B, U, O, A, I, W)] _types: [ElemType; 9],
) {
    let (row, column) = (ABSOLUTE_POS / layout.vectors, ABSOLUTE_POS % layout.vectors);
    let runs = layout.tokens.div_ceil(run);
    if row < runs {
        let mut start = Vector::new(A::from_int(0));
        if bias.len().comptime() > 0 {
            start = load_tap::<B, A, N>(&bias[0usize], 1usize, 0usize, column);
        }
        let first = layout.of_token::<W>(row * run);
        let mut sums = Array::<Vector<A, N>>::new(run);
        let mut sequences = Array::<usize>::new(run);
        let mut starts = Array::<usize>::new(run);
        #[unroll]
        for t in 0..run {
            let token = min(row * run + t, layout.tokens - 1);
            sums[t] = start;
            sequences[t] = first.sequence;
            starts[t] = first.start;
            if token >= first.end {
                let own = layout.of_token::<W>(token);
                sequences[t] = own.sequence;
                starts[t] = own.start;
            }
        }
        for tap in 0..layout.history + 1 {
            let factors = load_tap::<E, A, N>(weight, layout.history + 1, tap, column);
            #[unroll]
            for t in 0..run {
                let place = min(row * run + t, layout.tokens - 1) - starts[t];
                sums[t] += factors
                    * extended.load::<A, I>(layout, sequences[t], starts[t], place + tap, column);
            }
        }
        #[unroll]
        for t in 0..run {
            let (mut values, at) = (sums[t], (row * run + t) * layout.vectors + column);
            if row * run + t < layout.tokens {
                if silu {
                    #[unroll]
                    for slot in 0..N::value() {
                        let (sum, one) = (values.extract(slot), A::from_int(1));
                        let sigmoid = one / (one + exp::<A>(-sum));
                        let factor = if upstream.len().comptime() > 0 {
                            one + sum * (one - sigmoid)
                        } else {
                            sum
                        };
                        values.insert(slot, sigmoid * factor);
                    }
                }
                if upstream.len().comptime() > 0 {
                    values *= Vector::cast_from(upstream[0usize].vector(at));
                }
                output[at] = narrow_vector::<A, O, N>(values);
            }
        }
    } else if last.len().comptime() > 0 {
        let (entry, kept) = ((row - runs) / layout.history, (row - runs) % layout.history);
        if entry < layout.entries {
            let own = layout.of_entry::<W>(entry);
            let values =
                extended.load::<A, I>(layout, entry, own.start, own.end - own.start + kept, column);
            last.index_mut(0usize)[(row - runs) * layout.vectors + column] =
                narrow_vector::<A, O, N>(values);
        }
    }
}

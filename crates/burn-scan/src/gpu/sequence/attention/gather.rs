//! Moves the gradients out of the kernels' scratch.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::job::AttentionJob;
use super::window::{Window, Windows};
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{buffer, sizes, types};

/// Rows of `width` elements in a scratch buffer, one for each value head of each token of a window.
pub(super) struct ScratchRows<'a> {
    pub buffer: &'a CubeTensor,
    pub first: usize,
    pub pitch: usize,
    pub width: usize,
}

/// Writes a window's part of a gradient. It sums over a group's value heads if the gradient has only heads,
/// and over a row if the gradient has only one number for it.
pub(super) fn gather(
    job: &AttentionJob,
    (windows, number): (&Windows, usize),
    from: &ScratchRows,
    to: &CubeTensor,
) {
    let [heads, width] = [sizes(to)[2], sizes(to)[3]];
    let group = job.sizes.value_heads / heads;
    let (terms, stride) = if width < from.width { (from.width, 1) } else { (group, from.pitch) };
    let (window, [offset, wide_offset]) = windows.bind(job, number);
    sum_terms::launch(
        &to.client,
        job.limits.grid_of_units(job.sequences() * windows.len * heads * width),
        cube_dim(),
        window,
        buffer(from.buffer),
        buffer(to),
        TermsLaunch::new(heads, group, width, from.first, from.pitch, terms, stride),
        types([job.wide, to.dtype, offset, wide_offset]),
    );
}

#[derive(CubeType, CubeLaunch)]
struct Terms {
    heads: usize,
    group: usize,
    width: usize,
    first: usize,
    pitch: usize,
    count: usize,
    stride: usize,
}

#[cube(launch)]
fn sum_terms<A: Float, O: Numeric, I: Numeric, W: Numeric>(
    window: &Window<I>,
    from: &[A],
    to: &mut [O],
    terms: &Terms,
    #[define(A, O, I, W)] _types: [ElemType; 4],
) {
    let (column, rest) = (ABSOLUTE_POS % terms.width, ABSOLUTE_POS / terms.width);
    let (head, token) = (rest % terms.heads, rest / terms.heads);
    let (sequence, place) = (token / window.len, token % window.len);
    let (first, left) = window.tokens::<W>(sequence);
    if place < left {
        let start =
            terms.first + window.item(sequence, place, head * terms.group) * terms.pitch + column;
        let mut sum = A::from_int(0);
        for term in 0..terms.count {
            sum += from[start + term * terms.stride];
        }
        to[((first + place) * terms.heads + head) * terms.width + column] = narrow::<A, O>(sum);
    }
}

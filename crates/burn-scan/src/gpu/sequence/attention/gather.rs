//! Moves the gradients out of the kernels' scratch.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::job::AttentionJob;
use super::window::{TILE, Windows};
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
    slots: &CubeTensor,
    from: &ScratchRows,
    to: &CubeTensor,
) {
    let [heads, width] = [sizes(to)[2], sizes(to)[3]];
    let group = job.sizes.value_heads / heads;
    let (terms, stride) = if width < from.width { (from.width, 1) } else { (group, from.pitch) };

    sum_terms::launch(
        &to.client,
        job.limits.grid_of_units(windows.slots * TILE * heads * width),
        cube_dim(),
        buffer(slots),
        number * windows.slots,
        windows.slots,
        buffer(from.buffer),
        buffer(to),
        TermsLaunch::new(heads, group, width, from.first, from.pitch, terms, stride),
        types([job.wide, to.dtype]),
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
fn sum_terms<A: Float, O: Numeric>(
    slots: &[u32],
    first_slot: usize,
    slot_count: usize,
    from: &[A],
    to: &mut [O],
    terms: &Terms,
    #[define(A, O)] _types: [ElemType; 2],
) {
    let (column, rest) = (ABSOLUTE_POS % terms.width, ABSOLUTE_POS / terms.width);
    let (head, token) = (rest % terms.heads, rest / terms.heads);
    let (slot, place) = (first_slot + min(token / TILE, slot_count - 1), token % TILE);
    if token < slot_count * TILE && place < slots[2 * slot + 1] as usize {
        let first = slots[2 * slot] as usize;
        let start = terms.first + (token * terms.heads + head) * terms.group * terms.pitch + column;
        let mut sum = A::from_int(0);
        for term in 0..terms.count {
            sum += from[start + term * terms.stride];
        }
        to[((first + place) * terms.heads + head) * terms.width + column] = narrow::<A, O>(sum);
    }
}

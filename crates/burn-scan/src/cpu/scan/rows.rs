//! Sums lanes of floats whose steps are adjacent in memory, in two passes.
//!
//! The first pass sums several leaves at a time, each on its own, in the slots of a vector. The second
//! adds the levels of the tree to each leaf. Unlike the other paths, this needs no second lane to fill
//! its vectors.

use bytemuck::Zeroable;

use super::kernel::VectorKernel;
use super::tile::{Kernel, Tile};
use super::tree::{StateLayout, States, Tree};
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{MAX_FIELDS, Sum, Value};
use crate::cpu::memory::grid::{Grid, OutputGrid};
use crate::cpu::simd::prefetch::Prefetch;
use crate::cpu::simd::transpose;
use crate::cpu::simd::transpose::Quads;
use crate::cpu::simd::vector::four;

/// The leaves that each pass takes at a time. Their sums wait in the nearest cache for the second.
const BATCH: usize = 4 * FAN_OUT;
/// The steps that the second pass takes at a time. Lanes of a multiple of this can share a tile.
pub(super) const FOUR_LEAVES: usize = 4 * FAN_OUT;

/// For each leaf of a batch, its own running sums in the order of memory, and its total.
#[repr(align(64))]
struct Leaves<T> {
    sums: [[T; FAN_OUT]; BATCH],
    totals: [T; BATCH],
}

pub(super) struct RowKernel<V: Quads> {
    pub like: V,
    pub reverse: bool,
    pub exclusive: bool,
    /// The leaves in a lane, if a tile holds several lanes one after another.
    pub lane_leaves: Option<usize>,
}

impl<V: Quads> Kernel<V::Element> for RowKernel<V> {
    fn layout(&self) -> StateLayout<V::Element> {
        self.one_by_one().layout()
    }

    fn scan(&self, tile: &Tile<V::Element>, tree: &mut Tree<V::Element>, prefetch: &mut Prefetch) {
        let (input, output) = (tile.inputs[0], tile.outputs[0]);
        let steps = input.size()[0];
        let whole = steps - steps % FOUR_LEAVES;
        if whole > 0 {
            let input = input.part(0..whole, 0..1).cut_into(FAN_OUT);
            let output = output.map(|output| output.part(0..whole, 0..1).cut_into(FAN_OUT));
            match (self.reverse, self.exclusive) {
                (false, false) => {
                    self.scan_leaves::<false, false>(input, output, tile.first_leaf, tree, prefetch)
                }
                (false, true) => {
                    self.scan_leaves::<false, true>(input, output, tile.first_leaf, tree, prefetch)
                }
                (true, false) => {
                    self.scan_leaves::<true, false>(input, output, tile.first_leaf, tree, prefetch)
                }
                (true, true) => {
                    self.scan_leaves::<true, true>(input, output, tile.first_leaf, tree, prefetch)
                }
            }
        }
        if whole < steps {
            self.one_by_one().scan(&tile.part(whole..steps, 0..1), tree, prefetch);
        }
    }

    fn carry(&self, tree: &mut Tree<V::Element>, child: usize) {
        self.one_by_one().carry(tree, child);
    }
}

impl<V: Quads> RowKernel<V> {
    /// The kernel for the last steps of a lane, which are fewer than four leaves.
    fn one_by_one(&self) -> VectorKernel<Sum, V::Element, false> {
        // A sum has no use for the range of its type.
        let zero = V::Element::zeroed();
        VectorKernel::new(zero, [zero; 2], self.exclusive)
    }

    /// Each row of the grids is a leaf, and their number is a multiple of four.
    fn scan_leaves<const REVERSE: bool, const EXCLUSIVE: bool>(
        &self,
        input: Grid<V::Element>,
        output: Option<OutputGrid<V::Element>>,
        first_leaf: usize,
        tree: &mut Tree<V::Element>,
        prefetch: &mut Prefetch,
    ) {
        let (like, count) = (self.like, input.size()[0]);
        let levels = &mut tree.by_vector(0).0[1..];
        let mut leaves = Leaves {
            sums: [[Zeroable::zeroed(); FAN_OUT]; BATCH],
            totals: [Zeroable::zeroed(); BATCH],
        };
        like.vectorize(
            #[inline(always)]
            || {
                let (mut ahead, mut leaf, writes) = (*prefetch, first_leaf, output.is_some());
                for start in (0..count).step_by(BATCH) {
                    let batch = start..count.min(start + BATCH);
                    let input = input.part(batch.clone(), 0..FAN_OUT);
                    sum_each_leaf::<V, REVERSE, EXCLUSIVE>(
                        like,
                        input,
                        writes,
                        &mut leaves,
                        &mut ahead,
                    );
                    let output = output.map(|output| output.part(batch.clone(), 0..FAN_OUT));
                    leaf = self.add_levels(&leaves, batch.len(), leaf, levels, output, &mut ahead);
                }
                *prefetch = ahead;
            },
        );
    }

    /// The second pass, over `count` leaves from number `leaf` of their lane on. Gives the next leaf's number.
    /// It takes four at a time, which have all levels but the lowest in common.
    #[inline(always)]
    fn add_levels(
        &self,
        leaves: &Leaves<V::Element>,
        count: usize,
        mut leaf: usize,
        levels: &mut [V::Element],
        output: Option<OutputGrid<V::Element>>,
        prefetch: &mut Prefetch,
    ) -> usize {
        let like = self.like;
        let zero = V::Element::zeroed();
        let states = States::<Sum, V::Element, false>::new(zero, [zero; 2]);
        let (sums, totals) = (leaves.sums.as_chunks::<4>().0, leaves.totals.as_chunks::<4>().0);
        for (quad, (sums, totals)) in (0..count / 4).zip(sums.iter().zip(totals)) {
            let mut earlier = [levels[0]; 4];
            four!(|leaf| if leaf > 0 {
                earlier[leaf] = earlier[leaf - 1].plus(totals[leaf - 1]);
            });
            if let Some(output) = output {
                prefetch.lines(size_of::<V::Element>() / 2);
                let to = output.part(4 * quad..4 * quad + 4, 0..FAN_OUT);
                four!(|pair| if 2 * pair * V::LEN < FAN_OUT {
                    let [first, second] = [2 * pair * V::LEN, (2 * pair + 1) * V::LEN];
                    let mut low = four!(|leaf| like
                        .splat(earlier[leaf])
                        .plus(like.load(&sums[leaf][first..])));
                    let mut high = four!(|leaf| like
                        .splat(earlier[leaf])
                        .plus(like.load(&sums[leaf][second..])));
                    for &level in &levels[1..] {
                        low = four!(|leaf| like.splat(level).plus(low[leaf]));
                        high = four!(|leaf| like.splat(level).plus(high[leaf]));
                    }
                    four!(|leaf| {
                        to.write(leaf, first, low[leaf].into_array());
                        to.write(leaf, second, high[leaf].into_array());
                    });
                });
            }
            // Only the last of the four leaves can complete a node.
            levels[0] = earlier[3];
            states.carry(levels, [totals[3]; MAX_FIELDS], leaf + 3);
            leaf += 4;
            if Some(leaf) == self.lane_leaves {
                leaf = 0;
                // A lane that shares its tile has at most four levels. `fill` would call a function.
                four!(|level| if let Some(total) = levels.get_mut(level) {
                    *total = zero;
                });
            }
        }
        leaf
    }
}

/// The first pass. It leaves out the running sums unless the scan `writes`.
#[inline(always)]
fn sum_each_leaf<V: Quads, const REVERSE: bool, const EXCLUSIVE: bool>(
    like: V,
    input: Grid<V::Element>,
    writes: bool,
    leaves: &mut Leaves<V::Element>,
    prefetch: &mut Prefetch,
) {
    let count = input.size()[0];
    for first in (0..count).step_by(V::LEN) {
        let sums = leaves.sums[first..first + V::LEN].as_flattened_mut();
        let to = OutputGrid::both(sums, [V::LEN, FAN_OUT], FAN_OUT).1;
        let to = writes.then_some(to);
        // A constant number of leaves makes their addresses constants too.
        let totals = match count - first >= V::LEN {
            true => sum_leaves::<V, REVERSE, EXCLUSIVE>(
                like,
                input.part(first..first + V::LEN, 0..FAN_OUT),
                to,
                prefetch,
            ),
            false => sum_leaves::<V, REVERSE, EXCLUSIVE>(
                like,
                input.part(first..count, 0..FAN_OUT),
                to,
                prefetch,
            ),
        };
        totals.store(&mut leaves.totals[first..]);
    }
}

/// Sums up to a vector of leaves side by side, and gives their totals.
#[inline(always)]
fn sum_leaves<V: Quads, const REVERSE: bool, const EXCLUSIVE: bool>(
    like: V,
    from: Grid<V::Element>,
    to: Option<OutputGrid<V::Element>>,
    prefetch: &mut Prefetch,
) -> V {
    let in_memory = |place: usize| if REVERSE { 3 - place } else { place };
    let mut total = like.constant(0.);
    prefetch.lines(4);
    four!(|quad| {
        let mut steps = transpose::load(like, &from, 4 * in_memory(quad));
        four!(|step| {
            let (step, before) = (&mut steps[in_memory(step)], total);
            total = total.plus(*step);
            *step = if EXCLUSIVE { before } else { total };
        });
        if let Some(to) = to {
            transpose::store(steps, &to, 4 * in_memory(quad));
        }
    });
    total
}

//! Scans a tile a vector of slots at a time. One body serves every operator, type and path.

use std::marker::PhantomData;
use std::ops::Range;

use super::tile::{HEAD, Kernel, READ_OPERANDS, TAIL, Tile};
use super::tree::{StateLayout, States, Tree};
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{Element, MAX_OUTPUTS, Operator, Segmented, State};
use crate::cpu::memory::grid::{Grid, OutputGrid};
use crate::cpu::simd::number::Number;
use crate::cpu::simd::prefetch::{CACHE_LINE, Prefetch};
use crate::cpu::simd::vector::{Vector, four};

pub(super) struct VectorKernel<O, V: Vector, const SEGMENTED: bool> {
    /// Any vector of the type that the kernel computes in.
    like: V,
    /// The least and the greatest value of the input's type.
    range: [V::Element; 2],
    exclusive: bool,
    operator: PhantomData<fn() -> O>,
}

impl<O: Operator, V: Vector, const SEGMENTED: bool> VectorKernel<O, V, SEGMENTED> {
    pub fn new(like: V, range: [V::Element; 2], exclusive: bool) -> Self {
        Self { like, range, exclusive, operator: PhantomData }
    }
}

impl<O: Operator, V: Vector, const SEGMENTED: bool> Kernel<V::Element>
    for VectorKernel<O, V, SEGMENTED>
{
    fn layout(&self) -> StateLayout<V::Element> {
        StateLayout {
            vector_len: V::LEN,
            fields: Segmented::<O, SEGMENTED>::FIELDS,
            identity: Segmented::<O, SEGMENTED>::identity(self.range[0], self.range[1]),
        }
    }

    fn scan(&self, tile: &Tile<V::Element>, tree: &mut Tree<V::Element>, ahead: &mut Prefetch) {
        O::scan_tile(self, tile, tree, ahead);
    }

    fn carry(&self, tree: &mut Tree<V::Element>, child: usize) {
        O::carry_current(self, tree, child);
    }
}

/// rustc puts a trait's methods in the codegen unit of the type that has them. As methods of the
/// operators, the kernels are compiled on several threads.
trait CompiledWithOperator: Operator + Sized {
    #[inline(never)]
    fn scan_tile<V: Vector, const SEGMENTED: bool>(
        kernel: &VectorKernel<Self, V, SEGMENTED>,
        tile: &Tile<V::Element>,
        tree: &mut Tree<V::Element>,
        prefetch: &mut Prefetch,
    ) {
        kernel.like.vectorize(
            #[inline(always)]
            || *prefetch = TileScan::new(kernel, tile).run(tile, tree, *prefetch),
        );
    }

    #[inline(never)]
    fn carry_current<V: Vector, const SEGMENTED: bool>(
        kernel: &VectorKernel<Self, V, SEGMENTED>,
        tree: &mut Tree<V::Element>,
        child: usize,
    ) {
        let (values, per_vector) = tree.by_vector(0);
        kernel.like.vectorize(
            #[inline(always)]
            || {
                let states = States::<Self, V, SEGMENTED>::new(kernel.like, kernel.range);
                for rows in values.chunks_exact_mut(per_vector) {
                    let (current, levels) = rows.split_at_mut(States::<Self, V, SEGMENTED>::ROW);
                    states.carry(levels, states.load(current), child);
                }
            },
        );
    }
}

impl<O: Operator> CompiledWithOperator for O {}

/// Holds copies of the tile's grids, so that the compiler knows that no store changes them.
struct TileScan<'a, O, V: Vector, const SEGMENTED: bool> {
    states: States<O, V, SEGMENTED>,
    inputs: [Grid<'a, V::Element>; READ_OPERANDS],
    outputs: [Option<OutputGrid<'a, V::Element>>; MAX_OUTPUTS],
    exclusive: bool,
    /// `exclusive`, for each slot.
    exclusive_mask: V::Mask,
}

impl<'a, O: Operator, V: Vector, const SEGMENTED: bool> TileScan<'a, O, V, SEGMENTED> {
    const ROW: usize = States::<O, V, SEGMENTED>::ROW;
    const LINES_IN_FOUR_STEPS: usize = (4 * size_of::<V>()).div_ceil(CACHE_LINE);
    const FIXED_ORDER: bool = O::SIGNATURE.fixed_order && V::Element::FLOAT;

    #[inline(always)]
    fn new(kernel: &VectorKernel<O, V, SEGMENTED>, tile: &Tile<'a, V::Element>) -> Self {
        let whole = Self {
            states: States::new(kernel.like, kernel.range),
            inputs: tile.inputs,
            outputs: tile.outputs,
            exclusive: kernel.exclusive,
            exclusive_mask: kernel.like.constant(f32::from(!kernel.exclusive)).is_zero(),
        };
        let [steps, slots] = tile.inputs[0].size();
        whole.part(0..steps, 0..slots)
    }

    /// Giving every grid one size checks the bounds here, and not in the loops.
    #[inline(always)]
    fn part(&self, steps: Range<usize>, slots: Range<usize>) -> Self {
        let [a, b, c, d] = four!(|input| self.inputs[input].part(steps.clone(), slots.clone()));
        let [_, _, head, tail] =
            four!(|flag| self.inputs[flag + 2].part(steps.clone(), slots.clone()));
        let [first, second, third, _] = four!(|output| match self.outputs.get(output) {
            Some(Some(grid)) if output < O::SIGNATURE.outputs =>
                Some(grid.part(steps.clone(), slots.clone())),
            _ => None,
        });
        Self { inputs: [a, b, c, d, head, tail], outputs: [first, second, third], ..*self }
    }

    #[inline(always)]
    fn run<'p>(
        &self,
        &Tile { first_leaf, first_slot, is_loop, band, .. }: &Tile<V::Element>,
        tree: &mut Tree<V::Element>,
        mut prefetch: Prefetch<'p>,
    ) -> Prefetch<'p> {
        let ([steps, slots], states) = (self.inputs[0].size(), &self.states);
        let (values, per_vector) = tree.by_vector(first_slot);
        let writes = self.outputs[0].is_some();
        let band = if writes { band } else { FAN_OUT };
        let mut start = 0;
        while start < steps {
            let (end, leaf) = (steps.min(start + band), first_leaf + start / FAN_OUT);
            let begins_leaf = start.is_multiple_of(FAN_OUT) && (leaf == 0 || !is_loop);
            let (mut rest, mut slot) = (&mut *values, 0);
            while V::LEN <= slots && slot <= slots - V::LEN {
                let rows;
                (rows, rest) = rest.split_at_mut(per_vector);
                let (current, levels) = rows.split_at_mut(Self::ROW);
                if const { Self::FIXED_ORDER } && writes {
                    let local = if begins_leaf { states.identity } else { states.load(current) };
                    let local = self.add_in_order(start..end, slot, local, levels, &mut prefetch);
                    if end.is_multiple_of(FAN_OUT) {
                        states.carry(levels, local, leaf);
                    } else {
                        states.store(local, current);
                    }
                } else {
                    for _ in 0..(end - start) * O::SIGNATURE.required_inputs / 4 {
                        prefetch.lines(Self::LINES_IN_FOUR_STEPS);
                    }
                    let mut running = states.load(current);
                    if const { !Self::FIXED_ORDER } && begins_leaf && writes {
                        running = self.state_before_leaf(start, slot, levels);
                    }
                    if begins_leaf && !is_loop && start + FAN_OUT <= steps {
                        states.carry(levels, self.total(start..start + FAN_OUT, slot), leaf);
                    }
                    if const { !Self::FIXED_ORDER } && writes {
                        states.store(self.step_through(start..end, slot, running), current);
                    }
                }
                slot += V::LEN;
            }
            start = end;
        }
        prefetch
    }

    #[inline(always)]
    fn element(&self, step: usize, slot: usize) -> Element<V> {
        let (like, last) = (self.states.identity[0], O::SIGNATURE.element_inputs() - 1);
        let unset = like.constant(1.).is_zero();
        let mut element = Element {
            inputs: four!(|input| self.inputs[input.min(last)].load(like, step, slot)),
            head: unset,
            tail: unset,
            exclusive: self.exclusive_mask,
        };
        if SEGMENTED {
            element.head = !self.inputs[HEAD].load(like, step, slot).is_zero();
        }
        if const { O::SIGNATURE.reads_ahead.is_some() } {
            element.tail = !self.inputs[TAIL].load(like, step, slot).is_zero();
        }
        element
    }

    /// Stores the outputs of an element. `state` stops short of it in the slots that `before` marks.
    #[inline(always)]
    fn finish(
        &self,
        [step, slot]: [usize; 2],
        state: State<V>,
        element: &Element<V>,
        before: V::Mask,
    ) {
        let start = Segmented::<O, SEGMENTED>::start(self.states.identity, element);
        let values = Segmented::<O, SEGMENTED>::finish(state, element, before, start);
        four!(|output| if let Some(Some(grid)) = self.outputs.get(output) {
            grid.write(step, slot, values[output.min(MAX_OUTPUTS - 1)].into_array());
        });
    }

    /// The total of a leaf.
    #[inline(always)]
    fn total(&self, steps: Range<usize>, slot: usize) -> State<V> {
        if const { !O::SIGNATURE.has_gain } {
            return self.combine_steps(steps, slot);
        }
        let mut draft = Segmented::<O, SEGMENTED>::blank_draft(self.states.identity[0]);
        for step in steps.clone() {
            draft = Segmented::<O, SEGMENTED>::draft_step(draft, &self.element(step, slot));
        }
        let (total, has_failed) = Segmented::<O, SEGMENTED>::draft_total(draft);
        if !V::any(has_failed) {
            return total;
        }
        // Only the failed drafts are replaced, so that no leaf's bits depend on its neighbours.
        choose(has_failed, self.combine_steps(steps, slot), total)
    }

    #[inline(always)]
    fn combine_steps(&self, steps: Range<usize>, slot: usize) -> State<V> {
        let mut total = self.states.identity;
        for step in steps {
            total = Self::extend(total, &self.element(step, slot));
        }
        total
    }

    #[inline(always)]
    fn extend(total: State<V>, element: &Element<V>) -> State<V> {
        Segmented::<O, SEGMENTED>::combine(total, Segmented::<O, SEGMENTED>::lift(element))
    }

    /// The running state that the leaf at `step` starts from, found from the highest level down.
    #[inline(always)]
    fn state_before_leaf(&self, step: usize, slot: usize, mut levels: &[V::Element]) -> State<V> {
        let start =
            Segmented::<O, SEGMENTED>::start(self.states.identity, &self.element(step, slot));
        let mut running = start;
        while let Some(below) = levels.len().checked_sub(Self::ROW) {
            let total = self.states.load(&levels[below..]);
            running = Segmented::<O, SEGMENTED>::pass(running, total, start);
            levels = &levels[..below];
        }
        running
    }

    /// Takes a running state through these steps as a plain loop does, and stores their outputs.
    #[inline(always)]
    fn step_through(&self, steps: Range<usize>, slot: usize, mut running: State<V>) -> State<V> {
        for step in steps {
            let element = self.element(step, slot);
            let start = Segmented::<O, SEGMENTED>::start(self.states.identity, &element);
            let after = Segmented::<O, SEGMENTED>::step(running, &element, start);
            if const { O::SIGNATURE.needs_state_before } {
                self.finish([step, slot], running, &element, start[0].constant(0.).is_zero());
            } else {
                let seen = if self.exclusive { running } else { after };
                self.finish([step, slot], seen, &element, self.exclusive_mask);
            }
            running = after;
        }
        running
    }

    /// Adds these steps to the sum of their leaf so far, and stores their outputs. An output is that
    /// sum with each level added in turn, which is the order that docs/numerics.md promises.
    #[inline(always)]
    fn add_in_order(
        &self,
        Range { mut start, end }: Range<usize>,
        slot: usize,
        mut local: State<V>,
        levels: &[V::Element],
        prefetch: &mut Prefetch,
    ) -> State<V> {
        // Four steps share each load of a level.
        while end - start >= 4 {
            prefetch.lines(Self::LINES_IN_FOUR_STEPS);
            let group = self.part(start..start + 4, slot..slot + V::LEN);
            let (elements, before) = (four!(|step| group.element(step, 0)), local);
            let mut sums = four!(|step| {
                local = Self::extend(local, &elements[step]);
                local
            });
            if self.exclusive {
                sums = [before, sums[0], sums[1], sums[2]];
            }
            for level in levels.chunks_exact(Self::ROW) {
                let earlier = self.states.load(level);
                sums = four!(|step| Segmented::<O, SEGMENTED>::combine(earlier, sums[step]));
            }
            let before = self.exclusive_mask;
            four!(|step| group.finish([step, 0], sums[step], &elements[step], before));
            start += 4;
        }
        for step in start..end {
            let (element, before) = (self.element(step, slot), local);
            local = Self::extend(local, &element);
            let mut sum = if self.exclusive { before } else { local };
            for level in levels.chunks_exact(Self::ROW) {
                sum = Segmented::<O, SEGMENTED>::combine(self.states.load(level), sum);
            }
            self.finish([step, slot], sum, &element, self.exclusive_mask);
        }
        local
    }
}

#[inline(always)]
fn choose<V: Vector>(mask: V::Mask, chosen: State<V>, otherwise: State<V>) -> State<V> {
    let [a, b, c, d] = four!(|field| V::choose(mask, chosen[field], otherwise[field]));
    [a, b, c, d, V::choose(mask, chosen[4], otherwise[4])]
}

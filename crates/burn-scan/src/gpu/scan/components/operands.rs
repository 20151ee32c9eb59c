//! The tensors of a scan, read and written a leaf at a time.

use cubecl::prelude::*;

use super::config::{Bindings, Tiling};
use super::operator::{KernelElement, ScanOp, State, finish};
use super::position::UnitPosition;
use super::stage::Stage;
use super::traced::{Accumulator, of_position};
use crate::algebra::MAX_INPUTS;
use crate::gpu::opaque::opaque;
use crate::gpu::tensor::FlatView;

/// A tensor that is absent takes no binding.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Operands<I: Numeric, M: Numeric, O: Numeric, P: Numeric, A: Numeric, N: Size> {
    pub inputs: Sequence<FlatView<I, N>>,
    /// Inputs of the accumulator's type, in a call whose others are narrower.
    pub wide_inputs: Sequence<FlatView<A, N>>,
    pub mask: Sequence<FlatView<M, Const<1>>>,
    pub outputs: Sequence<FlatView<O, N>>,
    pub positions: Sequence<FlatView<P, N>>,
    pub exclusive: u32,
    /// Whether `finish` is given the state before its element.
    pub before: u32,
}

#[cube]
impl<I: Numeric, M: Numeric, O: Numeric, P: Numeric, A: Numeric, N: Size>
    Operands<I, M, O, P, A, N>
{
    /// This unit's leaf of the tile that starts at step `tile`.
    pub fn load(
        &self,
        unit: &UnitPosition,
        tile: usize,
        stage: &mut Stage<N>,
        #[comptime] bindings: Bindings,
        #[comptime] tiling: Tiling,
        #[comptime] op: ScanOp,
    ) -> Sequence<KernelElement> {
        let signature = comptime![op.operator.signature()];
        let exclusive = self.exclusive != 0;
        let mut leaves = Sequence::<Sequence<Accumulator>>::new();
        if bindings.in_place {
            leaves.push(stage.load::<O>(unit, &self.outputs[0usize], tile, 0usize, tiling));
        }
        let narrow = self.inputs.len().comptime();
        let wide = self.wide_inputs.len().comptime();
        #[unroll]
        for bound in 0..comptime![narrow + wide] {
            let input = comptime![bound + usize::from(bindings.in_place)];
            let mut ahead = 0usize;
            if comptime![signature.reads_ahead == Some(input)] {
                ahead = select(exclusive, 0usize, 1usize);
            }
            let place = comptime![bindings.binding(input)];
            if comptime![bindings.wide[input]] {
                leaves.push(stage.load::<A>(unit, &self.wide_inputs[place], tile, ahead, tiling));
            } else {
                leaves.push(stage.load::<I>(unit, &self.inputs[place], tile, ahead, tiling));
            }
        }
        let given = leaves.len().comptime();

        // Gathers each step's inputs and flags. Inputs that the call leaves out are zero.
        let start = unit.start(tile, tiling);
        let absent = opaque::<Accumulator>(Accumulator::from_int(0));
        let mut elements = Sequence::<KernelElement>::new();
        #[unroll]
        for step in 0..tiling.leaf_len {
            let mut inputs = Sequence::<Accumulator>::new();
            #[unroll]
            for input in 0..MAX_INPUTS {
                if comptime![input < given] {
                    inputs.push(leaves[input][step]);
                } else if comptime![
                    (signature.inputs.len()..signature.element_inputs()).contains(&input)
                ] {
                    inputs.push(of_position(unit.position(start + step) as i32));
                } else {
                    inputs.push(absent);
                }
            }
            elements.push(KernelElement {
                inputs,
                head: self.is_head(unit, start + step),
                tail: start + step + 1 >= unit.len || self.is_head(unit, start + step + 1),
                exclusive,
            });
        }
        elements
    }

    /// Whether a segment begins at `step`. At step 0 the answer does not matter.
    fn is_head(&self, unit: &UnitPosition, step: usize) -> bool {
        if self.mask.len().comptime() == 0 {
            false.runtime()
        } else {
            // The mask marks a segment's lowest index, which a reverse scan has just left.
            let marked = select(unit.reverse, max(step, 1usize) - 1, step);
            self.mask[0usize].element(unit.flat(marked)) != M::from_int(0)
        }
    }

    /// Finishes each state of this unit's leaf, and stores the outputs that are bound.
    #[expect(clippy::too_many_arguments, reason = "a kernel's state is passed by hand")]
    pub fn store(
        &mut self,
        unit: &UnitPosition,
        tile: usize,
        stage: &mut Stage<N>,
        elements: &Sequence<KernelElement>,
        states: &Sequence<State>,
        identity: State,
        #[comptime] bindings: Bindings,
        #[comptime] tiling: Tiling,
        #[comptime] op: ScanOp,
    ) {
        let mut results = Sequence::<Sequence<Accumulator>>::new();
        #[unroll]
        for step in 0..tiling.leaf_len {
            results.push(finish(states[step], &elements[step], self.before != 0, identity, op));
        }
        let outputs = self.outputs.len().comptime();
        #[unroll]
        for bound in 0..outputs {
            let values = column(&results, comptime![bindings.first_output + bound]);
            stage.store::<O>(unit, self.outputs.index_mut(bound), &values, tile, false, tiling);
        }
        if self.positions.len().comptime() > 0 {
            let values = column(&results, comptime![op.operator.signature().value_outputs()]);
            stage.store::<P>(unit, self.positions.index_mut(0usize), &values, tile, true, tiling);
        }
    }
}

#[cube]
fn column(
    results: &Sequence<Sequence<Accumulator>>,
    #[comptime] output: usize,
) -> Sequence<Accumulator> {
    let mut values = Sequence::<Accumulator>::new();
    #[unroll]
    for step in 0..results.len().comptime() {
        values.push(results[step][output]);
    }
    values
}

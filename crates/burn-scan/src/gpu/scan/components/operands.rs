//! The tensors of a scan, read and written a leaf at a time.

use cubecl::prelude::*;

use super::config::{KernelConfig, option};
use super::leaf::Leaf;
use super::position::UnitPosition;
use super::stage::Stage;
use super::traced::{Accumulator, of_position};
use crate::gpu::device::view::FlatView;

/// A tensor that is absent takes no binding. The inputs are an argument apart from the outputs, because
/// CubeCL marks every buffer of a `&mut` argument as unreadable if the kernel does not compile.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Inputs<I: Numeric, M: Numeric, A: Numeric, N: Size> {
    pub narrow: Sequence<FlatView<I, N>>,
    /// Inputs of the accumulator's type, in a call whose others are narrower.
    pub wide: Sequence<FlatView<A, N>>,
    pub mask: Sequence<FlatView<M, N>>,
    pub exclusive: u32,
}

#[derive(CubeType, CubeLaunch)]
pub(crate) struct Outputs<O: Numeric, P: Numeric, N: Size> {
    pub values: Sequence<FlatView<O, N>>,
    pub positions: Sequence<FlatView<P, N>>,
}

#[cube]
impl<I: Numeric, M: Numeric, A: Numeric, N: Size> Inputs<I, M, A, N> {
    /// This unit's leaf, when its team's first step is `first_step`. A scan in place reads its first
    /// input from the `outputs`.
    pub fn load<O: Numeric, P: Numeric>(
        &self,
        outputs: &Outputs<O, P, N>,
        unit: &UnitPosition,
        first_step: usize,
        stage: &mut Stage,
        #[comptime] config: KernelConfig,
    ) -> Leaf {
        let (bindings, tiling) = (comptime![config.bindings], comptime![config.tiling]);
        let signature = comptime![config.op.operator.signature()];
        let start = unit.start(first_step, tiling);
        let exclusive = option(config.exclusive, self.exclusive);
        let heads = self.heads(unit, first_step, stage, config);

        let mut inputs = Sequence::<Sequence<Accumulator>>::new();
        if bindings.in_place {
            inputs.push(stage.load::<O, N>(unit, &outputs.values[0usize], first_step));
        }
        let narrow = self.narrow.len().comptime();
        let wide = self.wide.len().comptime();
        #[unroll]
        for bound in 0..comptime![narrow + wide] {
            let input = comptime![bound + usize::from(bindings.in_place)];
            let place = comptime![bindings.binding(input)];
            if comptime![bindings.wide[input]] {
                inputs.push(self.input::<A>(
                    unit,
                    &self.wide[place],
                    first_step,
                    stage,
                    input,
                    config,
                ));
            } else {
                inputs.push(self.input::<I>(
                    unit,
                    &self.narrow[place],
                    first_step,
                    stage,
                    input,
                    config,
                ));
            }
        }
        if comptime![signature.positions] {
            let walk = unit.positions();
            let mut positions = Sequence::<Accumulator>::new();
            #[unroll]
            for step in 0..tiling.leaf_len {
                positions.push(of_position(walk.at(start + step) as i32));
            }
            inputs.push(positions);
        }

        // The lane's last step is a tail, and the steps past it do not matter.
        let last = min(unit.len - 1 - start, tiling.leaf_len) as u32;
        let before =
            if comptime![signature.needs_state_before] { true.runtime() } else { exclusive };
        Leaf { inputs, heads, tails: heads >> 1 | 1 << last, exclusive, before }
    }

    /// One input's values. An input that is read ahead is loaded as the others are, which keeps its
    /// vectors aligned, and then moved on by a step.
    fn input<E: Numeric>(
        &self,
        unit: &UnitPosition,
        view: &FlatView<E, N>,
        first_step: usize,
        stage: &mut Stage,
        #[comptime] input: usize,
        #[comptime] config: KernelConfig,
    ) -> Sequence<Accumulator> {
        let tiling = comptime![config.tiling];
        let mut loaded = stage.load::<E, N>(unit, view, first_step);
        let mut values = Sequence::<Accumulator>::new();
        let exclusive = option(config.exclusive, self.exclusive);
        let reads_ahead = comptime![config.op.operator.signature().reads_ahead == Some(input)];
        if reads_ahead {
            let next = unit.steps().at(unit.start(first_step, tiling) + tiling.leaf_len);
            loaded.push(Accumulator::cast_from(view.element(next)));
        }
        #[unroll]
        for step in 0..tiling.leaf_len {
            if reads_ahead {
                values.push(select(exclusive, loaded[step], loaded[comptime![step + 1]]));
            } else {
                values.push(loaded[step]);
            }
        }
        values
    }

    /// A bit for each step of the leaf, and for the one after, at which a segment begins. At the
    /// lane's first step the answer does not matter.
    fn heads(
        &self,
        unit: &UnitPosition,
        first_step: usize,
        stage: &mut Stage,
        #[comptime] config: KernelConfig,
    ) -> u32 {
        let tiling = comptime![config.tiling];
        let mut heads = 0u32;
        if config.op.segmented {
            let (mask, start) = (&self.mask[0usize], unit.start(first_step, tiling));
            let beside = select(unit.reverse, start - 1, start + tiling.leaf_len);
            let is_beside_marked = mask.element(unit.steps().at(beside)) != M::from_int(0);
            heads = stage.load_bits::<M, N>(unit, mask, first_step);
            // The mask marks a segment's lowest index, which a reverse scan has just left.
            let beside = u32::cast_from(is_beside_marked);
            heads = select(
                unit.reverse,
                heads << 1 | beside,
                heads | beside << comptime![tiling.leaf_len as u32],
            );
        }
        heads
    }
}

#[cube]
impl<O: Numeric, P: Numeric, N: Size> Outputs<O, P, N> {
    /// `results` has the steps of each output that is bound.
    pub fn store(
        &mut self,
        unit: &UnitPosition,
        first_step: usize,
        stage: &mut Stage,
        results: &Sequence<Sequence<Accumulator>>,
        #[comptime] config: KernelConfig,
    ) {
        let outputs = self.values.len().comptime();
        #[unroll]
        for bound in 0..outputs {
            stage.store::<O, N>(
                unit,
                self.values.index_mut(bound),
                &results[bound],
                first_step,
                false,
                comptime![bound == 0 && config.bindings.keeps_input],
            );
        }
        if self.positions.len().comptime() > 0 {
            stage.store::<P, N>(
                unit,
                self.positions.index_mut(0usize),
                &results[outputs],
                first_step,
                true,
                false,
            );
        }
    }
}

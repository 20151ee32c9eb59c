//! The steps that one unit holds.

use cubecl::prelude::*;

use super::config::KernelConfig;
use super::operator::KernelElement;
use super::traced::Accumulator;
use crate::algebra::MAX_INPUTS;
use crate::gpu::arithmetic::opaque::opaque;

#[derive(CubeType)]
pub(crate) struct Leaf {
    /// By input, and then by step.
    pub inputs: Sequence<Sequence<Accumulator>>,
    /// A bit for each step, from the lowest. See [`Element`](crate::algebra::Element).
    pub heads: u32,
    pub tails: u32,
    pub exclusive: bool,
    /// Whether `finish` is given the state before its element.
    pub before: bool,
}

#[cube]
impl Leaf {
    pub fn element(&self, #[comptime] step: usize) -> KernelElement {
        let mut inputs = Sequence::<Accumulator>::new();
        #[unroll]
        for input in 0..self.inputs.len().comptime() {
            inputs.push(self.inputs[input][step]);
        }
        self.element_of(inputs, comptime![1u32 << step].runtime())
    }

    /// As [`Self::element`], for a step that is known only at run time, by its `bit`.
    pub fn element_at(&self, bit: u32) -> KernelElement {
        let mut inputs = Sequence::<Accumulator>::new();
        #[unroll]
        for input in 0..self.inputs.len().comptime() {
            inputs.push(pick(&self.inputs[input], bit));
        }
        self.element_of(inputs, bit)
    }

    fn element_of(&self, given: Sequence<Accumulator>, bit: u32) -> KernelElement {
        let mut inputs = given;
        // Inputs that the call leaves out are zero.
        let absent = opaque::<Accumulator>(Accumulator::from_int(0));
        #[unroll]
        for _input in inputs.len().comptime()..MAX_INPUTS {
            inputs.push(absent);
        }
        let (head, tail) = (self.heads & bit != 0, self.tails & bit != 0);
        KernelElement { inputs, head, tail, exclusive: self.exclusive }
    }
}

/// One of a power of two of values, by selections. An index would move them out of registers.
#[cube]
fn pick(values: &Sequence<Accumulator>, bit: u32) -> Accumulator {
    pick_from(values, bit, 0usize, values.len().comptime())
}

#[cube]
fn pick_from(
    values: &Sequence<Accumulator>,
    bit: u32,
    #[comptime] first: usize,
    #[comptime] count: usize,
) -> Accumulator {
    if comptime![count == 1] {
        values[first]
    } else {
        let half = comptime![count / 2];
        let upper = pick_from(values, bit, comptime![first + half], half);
        let is_upper = bit & comptime![upper_halves(half)] != 0;
        select(is_upper, upper, pick_from(values, bit, first, half))
    }
}

/// The bits that lie in the upper half of a run of `2 * half`. All the runs of a size share this test.
fn upper_halves(half: usize) -> u32 {
    (0..32).filter(|place| place & half != 0).map(|place| 1 << place).sum()
}

/// Turns all the outputs of each step into the steps of each output that is bound.
#[cube]
pub(crate) fn by_output(
    steps: &Sequence<Sequence<Accumulator>>,
    #[comptime] config: KernelConfig,
) -> Sequence<Sequence<Accumulator>> {
    let mut outputs = Sequence::<Sequence<Accumulator>>::new();
    #[unroll]
    for bound in 0..config.bindings.outputs {
        let mut values = Sequence::<Accumulator>::new();
        #[unroll]
        for step in 0..config.tiling.leaf_len {
            values.push(steps[step][comptime![config.bindings.first_output + bound]]);
        }
        outputs.push(values);
    }
    outputs
}

//! The scan traversal: plans a call, and launches its passes.

mod double;
mod kernel;
mod leaf;
mod operator;
pub(super) mod plan;
mod traced;
mod tree;

use std::ops::Range;

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::limits::{Limits, cube_dim};
use super::tensor::{self, Walked, buffer, element, order_of, range, scratch, sequence, types};
use crate::call::{ScanCall, Spec};
use crate::dtype::accumulator;
use crate::layout::{FAN, Lanes};
use kernel::{OperandsLaunch, Role};
use leaf::ExtentLaunch;
use operator::Rule;
use plan::{Plan, Traffic};

pub(super) fn run(
    call: &ScanCall,
    inputs: Vec<CubeTensor>,
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let order = order_of(&inputs[0], call.dims);
    let full = specs[0].sizes();
    let walked = inputs.iter().map(|input| Walked::broadcast(input, &order, full));
    let (masks, values): (Vec<Walked>, Vec<Walked>) =
        walked.partition(|input| input.tensor.dtype.is_bool());

    // CubeCL's arguments take a binding, and so do the totals of spans.
    let outputs_per_launch = limits.buffers - inputs.len() - 2;
    let in_place = values[0].is_overwritable(&specs[0]) && specs.len() <= outputs_per_launch;
    let output = |(place, spec): (usize, &Spec)| match place {
        0 if in_place => inputs[0].clone(),
        _ => tensor::output(&inputs[0], spec, &order),
    };
    let outputs: Vec<CubeTensor> = specs.iter().enumerate().map(output).collect();
    if full.contains(&0) {
        return outputs;
    }

    let launcher = Launcher {
        call,
        rule: Rule { operator: call.operator, segmented: !masks.is_empty() },
        accumulator: accumulator(inputs[0].dtype, call.dtype),
        outputs: outputs.iter().map(|output| Walked::new(output, &order)).collect(),
        values,
        masks,
        in_place,
        outputs_per_launch,
        limits,
    };
    Lanes::of(&order, call.chunk).for_each(|lanes| launcher.scan(&lanes));
    outputs
}

struct Launcher<'a> {
    call: &'a ScanCall,
    rule: Rule,
    accumulator: DType,
    values: Vec<Walked<'a>>,
    masks: Vec<Walked<'a>>,
    outputs: Vec<Walked<'a>>,
    in_place: bool,
    outputs_per_launch: usize,
    limits: Limits,
}

impl Launcher<'_> {
    fn scan(&self, lanes: &Lanes) {
        let in_step = (0..self.values.len()).all(|input| self.call.input_shift(input) == 0);
        let traffic = Traffic {
            accumulator_bytes: self.accumulator.size(),
            state_size: self.rule.state_size(),
            vectorizable: in_step && self.values.iter().all(Walked::is_vectorizable),
        };
        let plan = Plan::new(lanes, traffic, self.limits);
        let far = (plan.spans > 1).then(|| self.far_prefixes(lanes, &plan));
        for first in (0..self.outputs.len()).step_by(self.outputs_per_launch) {
            let outputs = first..self.outputs.len().min(first + self.outputs_per_launch);
            self.walk(lanes, &plan, far.as_ref(), outputs);
        }
    }

    /// Totals the spans, and does the levels above them.
    fn far_prefixes(&self, lanes: &Lanes, plan: &Plan) -> CubeTensor {
        let (first, columns) = (self.values[0].tensor, lanes.count * lanes.inner);
        let states = columns * (plan.far_nodes().sum::<usize>() + 1);
        let far = scratch(first, states * self.rule.state_size(), self.accumulator);
        self.walk(lanes, plan, Some(&far), 0..0);
        let mut level_start = 0;
        for nodes in plan.far_nodes() {
            let [lowest, highest] = range(first.dtype, self.accumulator);
            // SAFETY: `far` has room for every level and for the root above them.
            unsafe {
                kernel::join_far::launch_unchecked(
                    &first.client,
                    self.limits.grid_of_units(columns * nodes.div_ceil(FAN)),
                    cube_dim(),
                    self.rule.state_size(),
                    buffer(&far),
                    level_start,
                    nodes,
                    self.extent(lanes, plan),
                    lowest,
                    highest,
                    self.rule,
                    element(self.accumulator),
                );
            }
            level_start += columns * nodes;
        }
        far
    }

    /// Writes the given outputs, or with none the totals of the spans.
    fn walk(&self, lanes: &Lanes, plan: &Plan, far: Option<&CubeTensor>, outputs: Range<usize>) {
        let (call, first) = (self.call, self.values[0].tensor);
        let role = Role {
            totals: outputs.is_empty(),
            in_place: self.in_place && !outputs.is_empty(),
            first_output: outputs.start,
        };
        let is_positions = |output: &usize| call.operator.signature().positions && *output == 1;
        let (positions, outputs): (Vec<usize>, Vec<usize>) = outputs.partition(is_positions);
        let operands = OperandsLaunch::new(
            sequence(self.values[role.in_place.into()..].iter().map(Walked::stream)),
            sequence(self.masks.iter().map(Walked::stream)),
            sequence(outputs.iter().map(|&output| self.outputs[output].stream())),
            sequence(positions.iter().map(|&output| self.outputs[output].stream())),
            call.exclusive.into(),
            call.sees_state_before().into(),
        );
        let mask_dtype = self.masks.first().map_or(DType::U32, |mask| mask.tensor.dtype);
        let [lowest, highest] = range(first.dtype, self.accumulator);
        // SAFETY: a seat clamps every step into its lane, the lanes lie within the tensors, and the
        // tensors were checked to lie within their buffers. Each team has a state in `far`.
        unsafe {
            kernel::walk::launch_unchecked(
                &first.client,
                self.limits.grid(plan.cubes),
                cube_dim(),
                plan.tiling.vector,
                self.rule.state_size(),
                operands,
                sequence(far.map(|far| Walked::list(far).stream())),
                self.extent(lanes, plan),
                lowest,
                highest,
                role,
                plan.tiling,
                self.rule,
                types([first.dtype, mask_dtype, call.dtype, call.position_dtype, self.accumulator]),
            );
        }
    }

    fn extent(&self, lanes: &Lanes, plan: &Plan) -> ExtentLaunch {
        let Lanes { count, len, inner, per_row, row_len, first } = *lanes;
        let reverse = self.call.reverse.into();
        ExtentLaunch::new(
            count,
            len,
            inner,
            per_row,
            row_len,
            first,
            plan.spans,
            plan.tiles_per_span,
            reverse,
        )
    }
}

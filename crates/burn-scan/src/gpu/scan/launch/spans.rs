//! Launches the scans in which no cube waits for another.

use std::ops::Range;

use burn_cubecl::tensor::CubeTensor;

use super::launcher::Launcher;
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor::{FlatTensor, buffer, element, sequence};
use crate::gpu::scan::components::span_totals::ancestor;
use crate::gpu::scan::routines::scan_spans::scan_spans;
use crate::gpu::scan::routines::scan_totals::{LEVELS_PER_LAUNCH, NODES_PER_CUBE, scan_levels};

pub(crate) fn allocate_totals(launcher: &Launcher) -> CubeTensor {
    launcher.scratch(totals_len(launcher), launcher.job.accumulator)
}

pub(crate) fn totals_len(launcher: &Launcher) -> usize {
    let states = launcher.columns() * launcher.plan.states_per_column();
    states * launcher.job.op.state_size()
}

/// Writes each span's total.
pub(crate) fn reduce(launcher: &Launcher, span_totals: &CubeTensor) {
    launch_spans(launcher, Some(span_totals), None);
}

/// Turns the totals of the spans into the prefixes of every level.
pub(crate) fn scan_totals(launcher: &Launcher, span_totals: &CubeTensor) {
    for level in (0..launcher.plan.tiling.levels_above_span).step_by(LEVELS_PER_LAUNCH) {
        let nodes = ancestor(launcher.plan.spans - 1, level) + 1;
        let [lowest, highest] = launcher.range();
        // SAFETY: only nodes that exist are accessed, and `span_totals` has every level that this writes.
        unsafe {
            scan_levels::launch_unchecked(
                launcher.client(),
                launcher.grid(launcher.columns() * nodes.div_ceil(NODES_PER_CUBE)),
                cube_dim(),
                launcher.job.op.state_size(),
                buffer(span_totals),
                level,
                nodes,
                launcher.shape(),
                lowest,
                highest,
                launcher.job.op,
                element(launcher.job.accumulator),
            );
        }
    }
}

/// Writes the outputs, in as many launches as the device's bindings need. Lanes of several spans
/// need their scanned totals.
pub(crate) fn scan(launcher: &Launcher, span_totals: Option<&CubeTensor>) {
    let (outputs, per_launch) = (launcher.job.outputs.len(), launcher.job.outputs_per_launch);
    for first in (0..outputs).step_by(per_launch) {
        launch_spans(launcher, span_totals, Some(first..outputs.min(first + per_launch)));
    }
}

/// Writes the given outputs, or with none the totals of the spans.
fn launch_spans(
    launcher: &Launcher,
    span_totals: Option<&CubeTensor>,
    outputs: Option<Range<usize>>,
) {
    let reduces = outputs.is_none();
    let config = launcher.config(outputs.unwrap_or_default());
    let [lowest, highest] = launcher.range();
    // SAFETY: a unit clamps every step into its lane, the lanes lie within the tensors, and the
    // tensors were checked to lie within their buffers. A probe has no tiles, and so
    // accesses no tensor. Each team has a state in `span_totals`.
    unsafe {
        scan_spans::launch_unchecked(
            launcher.client(),
            launcher.grid(launcher.plan.cubes),
            config.tiling.cube_dim(),
            config.tiling.vector,
            config.op.state_size(),
            launcher.bind_inputs(config),
            launcher.bind_outputs(config),
            sequence(span_totals.map(|span_totals| FlatTensor::list(span_totals).view(1))),
            launcher.shape(),
            lowest,
            highest,
            reduces,
            config,
            launcher.types(),
        );
    }
}

//! Launches a decoupled look-back, and then its fallback.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::launcher::Launcher;
use super::spans;
use crate::gpu::device::limits::{UNITS, cube_dim};
use crate::gpu::device::tensor::{FlatTensor, buffer};
use crate::gpu::scan::components::TileStateLaunch;
use crate::gpu::scan::routines::look_back::{clear, look_back, scan_stalled};

pub(crate) fn run(launcher: &Launcher, span_totals: &CubeTensor) {
    let stalls = reset(launcher, span_totals, FlatTensor::list(span_totals).elements());
    attempt(launcher, span_totals, &stalls);
    spans::scan_totals(launcher, span_totals);
    fallback(launcher, span_totals, &stalls);
}

/// Marks the first `words` of `span_totals` absent, and returns an empty list of stalls: a count,
/// and then room for every cube.
pub(crate) fn reset(launcher: &Launcher, span_totals: &CubeTensor, words: usize) -> CubeTensor {
    let stalls = launcher.scratch(1 + launcher.plan.cubes, DType::U32);
    // SAFETY: `span_totals` has `words` words, and a unit writes its own.
    unsafe {
        clear::launch_unchecked(
            launcher.client(),
            launcher.grid(words / UNITS + 1),
            cube_dim(),
            buffer(span_totals),
            buffer(&stalls),
            words,
        );
    }
    stalls
}

pub(crate) fn attempt(launcher: &Launcher, span_totals: &CubeTensor, stalls: &CubeTensor) {
    let config = launcher.config(0..1);
    let [lowest, highest] = launcher.range();
    let tuning = launcher.job.limits.tuning;
    // SAFETY: the tensors are accessed as in `scan_spans`, `span_totals` only at nodes that exist,
    // and a cube is listed at most once.
    unsafe {
        look_back::launch_unchecked(
            launcher.client(),
            launcher.grid(launcher.plan.cubes + launcher.plan.lag),
            config.tiling.cube_dim(),
            config.tiling.vector,
            config.op.state_size(),
            launcher.bind_inputs(config),
            launcher.bind_outputs(config),
            TileStateLaunch::new(buffer(span_totals), buffer(stalls), tuning.max_polls),
            launcher.shape(),
            launcher.plan.cubes,
            launcher.plan.lag,
            lowest,
            highest,
            config,
            launcher.types(),
        );
    }
}

fn fallback(launcher: &Launcher, span_totals: &CubeTensor, stalls: &CubeTensor) {
    let config = launcher.config(0..1);
    let [lowest, highest] = launcher.range();
    let cubes = launcher.plan.cubes.min(launcher.job.limits.tuning.fallback_cubes);
    // SAFETY: as for `scan_spans`, since the list holds only cubes of the plan.
    unsafe {
        scan_stalled::launch_unchecked(
            launcher.client(),
            launcher.grid(cubes),
            config.tiling.cube_dim(),
            config.tiling.vector,
            config.op.state_size(),
            launcher.bind_inputs(config),
            launcher.bind_outputs(config),
            FlatTensor::list(span_totals).view(1),
            buffer(stalls),
            launcher.shape(),
            lowest,
            highest,
            config,
            launcher.types(),
        );
    }
}

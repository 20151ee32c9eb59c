//! Scans on the CPU.
//!
//! The planner picks a path. On all paths but the serial one, the lanes are cut into strips, and each
//! strip into tiles that fit in cache. A tile has a row for each step and a *slot* for each independent
//! scan, so one kernel can take every operator down the rows, a vector of slots at a time. The paths
//! differ in where the slots come from.

mod geometry;
mod kernel;
mod look_back;
pub(super) mod offsets;
mod operands;
mod plan;
mod rows;
mod scanner;
mod schedule;
mod serial;
mod tile;

mod tree;
mod variants;

use burn_core::tensor::DType;
use fearless_simd::Level;

pub use plan::ScanPath;

use super::memory::output::{Finished, Output};
use super::parallel::threads_for;
use super::{View, force, with_type};
use crate::algebra::dtype::accumulator;
use crate::call::shared::layout::{DimOrder, Lanes};
use crate::call::shared::refusal::Result;
use crate::call::{ScanCall, Spec};
use geometry::Geometry;
use operands::Operands;
use plan::{Problem, plan};
use serial::SerialScan;
use variants::{Scanned, Variant};

pub(super) fn run(
    call: &ScanCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let first = &inputs[0];
    let order = DimOrder::new(first.spec.sizes(), &first.strides, call.dims);
    let output = |(place, spec): (usize, &Spec)| {
        let reused = (place == 0).then(|| Output::over(first, spec, &order));
        reused.flatten().map_or_else(|| Output::new(spec, &order), Ok)
    };
    let outputs: Vec<Output> = specs.iter().enumerate().map(output).collect::<Result<_>>()?;
    if outputs[0].elements > 0 {
        // A narrower integer keeps the low bits of a wide one's result.
        with_type!(
            accumulator(first.spec.dtype, call.dtype),
            |T| scan::<T>(call, inputs, &outputs, &order, simd_level),
            DType::F32 => f32, DType::F64 => f64,
            DType::I32 | DType::I64 => i64, DType::U32 | DType::U64 => u64
        );
    }
    // SAFETY: the lanes cover every element, and a scan writes every element of each lane.
    Ok(outputs.into_iter().map(|output| unsafe { output.assume_written() }).collect())
}

fn scan<T: Scanned>(
    call: &ScanCall,
    inputs: &[View],
    outputs: &[Output],
    order: &DimOrder,
    simd_level: Level,
) {
    let (stored, segmented) =
        (inputs[0].spec.dtype, inputs.iter().any(|input| input.spec.dtype.is_bool()));
    let mut variant = Variant::<T>::new(call, stored, segmented, simd_level);
    let vector_len = call.operator.with(variant).layout().vector_len;
    for lanes in Lanes::of(order, call.chunk) {
        let threads = threads_for(lanes.elements());
        let problem = Problem { call, lanes, stored, segmented, vector_len, threads };
        let plan = plan(&problem, force::forced());
        force::record(|taken| taken.scans.push((plan.path, plan.task_steps.is_some())));
        if plan.path == ScanPath::Serial {
            let (input, output) = (&inputs[0], &outputs[0]);
            SerialScan { call, input, output, order, lanes, width: plan.width, simd_level }.run();
            continue;
        }
        let operands = Operands::new(call, inputs, outputs, order, simd_level);
        let geometry = Geometry::new(lanes, call.reverse, plan, threads, size_of::<T>());
        variant.is_wide = geometry.is_wide();
        let kernel = match plan.path {
            ScanPath::Rows => T::row_kernel(variant, &geometry),
            _ => call.operator.with(variant),
        };
        schedule::scan(&geometry, &operands, &*kernel, threads);
    }
}

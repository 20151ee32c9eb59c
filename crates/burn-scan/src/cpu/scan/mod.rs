//! Scans on the CPU.
//!
//! A lane is cut into tiles that fit in cache. A tile is a matrix with each leaf of the tree in a
//! *slot* of its own and each of the leaf's 16 steps in a row, so that every operator runs as plain
//! loops across slots, whatever the tensor's shape. Sums and extremes skip that matrix where they
//! can, and scan a tile *directly*, from memory to memory. Integers, products and recurrences need no
//! tree, and often take a *serial* scan.

mod direct;
mod gain_loop;
mod geometry;
mod kernel;
mod look_back;
mod matrix;
mod operands;
mod registers;
mod schedule;
mod serial;
mod squares;
mod strip;
mod tile;
mod tile_io;
mod transpose;

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::number::Accumulator;
use super::output::{Finished, Output};
use super::{View, with_type};
use crate::algebra::dtype::accumulator;
use crate::call::layout::{DimOrder, Lanes};
use crate::call::refusal::Result;
use crate::call::{ScanCall, Spec};
use direct::DirectOperands;
use operands::Operands;
use strip::Tiling;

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
        for lanes in Lanes::of(&order, call.chunk) {
            let try_loop = if call.operator.signature().has_gain {
                gain_loop::try_scan
            } else {
                serial::try_scan
            };
            if !try_loop(call, inputs, &outputs[0], &order, &lanes, simd_level) {
                with_type!(
                    accumulator(first.spec.dtype, call.dtype),
                    |V| scan_tiles::<V>(call, inputs, &outputs, &order, &lanes, simd_level),
                    DType::F32 => f32, DType::F64 => f64,
                    DType::I32 => i32, DType::I64 => i64, DType::U32 => u32, DType::U64 => u64
                );
            }
        }
    }
    // SAFETY: the lanes cover every element, and a scan writes every element of each lane.
    Ok(outputs.into_iter().map(|output| unsafe { output.finish() }).collect())
}

fn scan_tiles<V: Accumulator>(
    call: &ScanCall,
    inputs: &[View],
    outputs: &[Output],
    order: &DimOrder,
    lanes: &Lanes,
    simd_level: Level,
) {
    let segmented = inputs.iter().any(|input| input.spec.dtype.is_bool());
    let kernel = kernel::for_call(call, inputs[0].spec.dtype, segmented, simd_level);
    let tiling = if kernel.prefers_direct(lanes)
        && let Some(operands) = DirectOperands::new(call, inputs, &outputs[0], order)
    {
        Tiling::Direct(operands)
    } else {
        Tiling::Copied(Operands::<V>::new(call, inputs, outputs, order, simd_level))
    };
    schedule::scan(lanes, call.reverse, &tiling, &*kernel);
}

//! The selective scan. A block of neighbouring channels walks a sequence with its states in cache,
//! and the arithmetic runs across those channels.

mod backward;
mod forward;
mod gates;
mod operands;

use burn_core::tensor::DType;
use fearless_simd::Level;

use crate::call::shared::refusal::Result;
use crate::call::{SelectiveCall, Spec};
use crate::cpu::View;
use crate::cpu::memory::output::Finished;
use crate::cpu::memory::writer::write_outputs;
use crate::cpu::simd::block::Block;
use crate::cpu::simd::vector::{F32x16, F64x8, with_vectors};
use operands::Operands;

pub(crate) fn run(
    call: &SelectiveCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    with_vectors!(simd_level, |simd| match call.dtype {
        DType::F64 => scan(F64x8::zeros(simd), call, inputs, specs, simd_level),
        _ => scan(F32x16::zeros(simd), call, inputs, specs, simd_level),
    })
}

fn scan<B: Block>(
    zero: B,
    call: &SelectiveCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let operands = Operands::<B::Element>::new(call, inputs, simd_level)?;
    // SAFETY: the sequences cover every step and every entry, and each one's tasks every channel.
    unsafe {
        write_outputs(specs, None, None, simd_level, |writers| match call.inputs.is_gradient() {
            true => backward::run(zero, &operands, &call.inputs.name(writers)),
            false => forward::run(zero, &operands, writers),
        })
    }
}

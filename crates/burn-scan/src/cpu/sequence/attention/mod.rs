//! Linear attention. A thread takes the state of one value head through its sequence, a tile of tokens at
//! a time. All six rules are one piece of code: a missing gate is 1, and without `beta` no key is a probe.

mod backward;
mod matrix;
mod operands;
mod tile;
mod tile_gradient;

use burn_core::tensor::DType;
use fearless_simd::Level;

use crate::call::shared::refusal::Result;
use crate::call::{AttentionCall, Family, Spec};
use crate::cpu::View;
use crate::cpu::memory::output::Finished;
use crate::cpu::memory::writer::{RowWriter, Writer, write_outputs};
use crate::cpu::parallel::for_each_task;
use crate::cpu::simd::block::Block;
use crate::cpu::simd::vector::{F32x16, F64x8, with_baseline, with_vectors};
use matrix::Matrix;
use operands::Operands;
use tile::Tile;

pub(crate) fn run(
    call: &AttentionCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    match specs[0].dtype {
        DType::F64 => {
            with_baseline!(|simd| attend(F64x8::zeros(simd), call, inputs, specs, simd_level))
        }
        _ => with_vectors!(simd_level, |simd| attend(
            F32x16::zeros(simd),
            call,
            inputs,
            specs,
            simd_level
        )),
    }
}

fn attend<V: Block>(
    like: V,
    call: &AttentionCall,
    inputs: &[View],
    specs: &[Spec],
    simd_level: Level,
) -> Result<Vec<Finished>> {
    let operands = Operands::new(call, inputs, simd_level)?;
    let reused = call.may_reuse_input().then_some((1, &inputs[0]));
    // SAFETY: the sequences cover every token and every entry, and each has a walk for every value head.
    unsafe {
        write_outputs(specs, None, reused, simd_level, |writers| match call.inputs.is_gradient() {
            true => backward::run(like, &operands, call.inputs, writers),
            false => forward(like, &operands, &writers[0], &writers[1]),
        })
    }
}

fn forward<V: Block>(
    like: V,
    operands: &Operands<V::Element>,
    o: &Writer<V::Element>,
    last: &Writer<V::Element>,
) {
    let sizes = operands.sizes;
    let scratch = || (Tile::new(like, operands), Matrix::zeros(like, sizes.keys, sizes.values));
    for_each_task(operands.walks(), operands.threads(), scratch, |(tile, state), number| {
        let walk = operands.walk(number);
        let parts = [(o, walk.region(sizes.values)), (last, walk.state_region())];
        // SAFETY: no two walks have the same value head of the same sequence. A state is read before it is written.
        let [o, last] = parts.map(|part| unsafe { RowWriter::new(part) });
        walk.load_state(operands.state.as_ref(), state, &mut tile.row);
        for tokens in walk.tiles() {
            tile.load(&walk, tokens.clone(), true);
            tile.forget(state);
            tile.read(state, true);
            tile.advance(state);
            for (token, probe) in tokens.zip(tile.first_query..) {
                tile.seen.copy_row(probe, &mut tile.row);
                o.write(token, &tile.row);
            }
        }
        walk.store_state(&last, state, &mut tile.row);
    });
}

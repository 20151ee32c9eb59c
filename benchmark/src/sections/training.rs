//! Forward and backward through a layer, with our operators and with Burn's.

use anyhow::Result;
use burn::tensor::Tensor;
use burn_scan::linear_recurrence;
use report::side::Side;
use transformer::attention::{BURN_SCAN, CopeAttentionConfig, Operators};

use crate::bench::{Bench, tracked};
use crate::table::{KEPT, Row};

const BUILT_IN: Operators = Operators {
    reverse_cumsum: |x| x.flip([3]).cumsum(3).flip([3]),
    gather: |x, indices| x.gather(3, indices),
};

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = vec![attention(bench)?];
    rows.extend(recurrence(bench)?);
    Ok(rows)
}

fn attention(bench: &Bench) -> Result<Row> {
    let (heads, width) = (8, 256);
    let tokens = bench.shrunk(if bench.is_gpu() { 1024 } else { 256 }).max(16);
    let layer = CopeAttentionConfig::new(width, heads, 64).init(&bench.device.clone().autodiff());
    let x = bench.random([8, tokens, width]);
    let sides = [(KEPT, &BURN_SCAN), ("Burn", &BUILT_IN)].map(|(name, operators)| {
        Side::new(name, || tracked(&x), |x| layer.forward_with(x, operators).sum().backward())
    });
    bench.compare(format!("CoPE attention, batch 8, {heads} heads, {tokens} tokens"), &sides, None)
}

type Recurrence = fn(Tensor<3>, Tensor<3>) -> Tensor<3>;

fn token_by_token(a: Tensor<3>, b: Tensor<3>) -> Tensor<3> {
    let mut states: Vec<Tensor<3>> = Vec::new();
    for (a, b) in a.iter_dim(1).zip(b.iter_dim(1)) {
        states.push(states.last().map_or(b.clone(), |state| a * state.clone() + b));
    }
    Tensor::cat(states, 1)
}

fn recurrence(bench: &Bench) -> Result<[Row; 2]> {
    let shape = [4, bench.shrunk(4096).max(2), 64];
    let (a, b) = (bench.random(shape) * 0.05 + 0.95, bench.random(shape));
    let ways: [(&str, Recurrence); 2] =
        [(KEPT, |a, b| linear_recurrence(a, b, None, 1)), ("Burn", token_by_token)];
    let forward =
        ways.map(|(name, way)| Side::new(name, || (a.clone(), b.clone()), move |(a, b)| way(a, b)));
    let both = ways.map(|(name, way)| {
        Side::new(name, || (tracked(&a), tracked(&b)), move |(a, b)| way(a, b).sum().backward())
    });
    Ok([
        bench.compare(format!("recurrence {shape:?}, forward only"), &forward, None)?,
        bench.compare(format!("recurrence {shape:?}"), &both, None)?,
    ])
}

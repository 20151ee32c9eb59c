//! Both passes of `cross_entropy`, beside Burn's own loss.

use anyhow::Result;
use burn::tensor::Tensor;
use burn_scan::select;
use report::side::Side;

use super::indices::{UNIFORM, draw, on_device};
use crate::bench::Bench;
use crate::models::Indices;
use crate::models::operators::{BUILT_IN, BURN_SCAN, Operators};
use crate::peers::Request;
use crate::table::{KEPT, Row};

const SIDES: [(&str, &Operators); 2] = [(KEPT, &BURN_SCAN), ("Burn", &BUILT_IN)];

fn workloads(bench: &Bench) -> impl Iterator<Item = (&'static str, [usize; 3], Vec<i32>)> {
    let shapes = [
        ("loss-vocab", [bench.scaled(512), 50257, 1]),
        ("loss-classes", [bench.scaled(8192), 1000, 1]),
        ("loss-few-rows", [4, bench.shrunk(1 << 18), 1]),
        ("loss-few-classes", [bench.scaled(1 << 17), 10, 1]),
    ];
    shapes.into_iter().map(|(name, shape)| (name, shape, draw(shape[0], shape[1], UNIFORM)))
}

/// The caller holds the logits, as it does in PyTorch, so the gradient is a new tensor on every side.
fn both_passes(operators: &Operators, logits: &Tensor<2>, labels: &Indices) -> Tensor<2> {
    let logits = Tensor::from_inner(logits.clone()).require_grad();
    let mut gradients = (operators.loss)(logits.clone(), labels.clone()).backward();
    logits.grad_remove(&mut gradients).expect("a gradient")
}

fn inputs(bench: &Bench, shape: [usize; 3], labels: &[i32]) -> (Tensor<2>, Indices) {
    (select(bench.random(shape), 2, 0), on_device(bench, labels, [shape[0]]))
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, shape, list) in workloads(bench) {
        let (logits, labels) = &inputs(bench, shape, &list);
        let request = |backward: bool| {
            Some(Request { operator: "cross_entropy", backward, shape: &shape, indices: &list })
        };
        let forward = SIDES.map(|(side, operators)| {
            Side::new(side, || (), move |()| (operators.loss)(logits.clone(), labels.clone()))
        });
        let both = SIDES.map(|(side, operators)| {
            Side::new(side, || (), move |()| both_passes(operators, logits, labels))
        });
        rows.push(bench.compare(format!("{name}, forward only"), &forward, request(false))?);
        rows.push(bench.compare(name.into(), &both, request(true))?);
    }
    Ok(rows)
}

pub fn memory(bench: &Bench) -> impl Iterator<Item = Result<Row>> {
    workloads(bench).take(2).map(|(name, shape, list)| {
        let (logits, labels) = &inputs(bench, shape, &list);
        let sides = SIDES.map(|(side, operators)| {
            bench.kibibytes(side, || both_passes(operators, logits, labels))
        });
        let mut figures = sides.into_iter().collect::<Result<Vec<_>>>()?;
        let request =
            Request { operator: "cross_entropy", backward: true, shape: &shape, indices: &list };
        figures.extend(bench.kibibytes_of_peers(request)?);
        Ok(Row { workload: name.into(), figures })
    })
}

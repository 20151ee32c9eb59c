//! The scans of sequence models, beside the same work made of other operators.

use anyhow::Result;
use burn::tensor::Tensor;
use burn_scan::{
    associative_scan, linear_recurrence, linear_recurrence_with_state, selective_scan,
};
use report::side::Side;

use crate::bench::{Bench, tracked};
use crate::peers::Request;
use crate::table::{KEPT, Row};

const STATES: usize = 16;
/// The side that is built on `linear_recurrence`.
const COMPOSED: &str = "composed";

/// `u`, `delta`, `a` with a leading 1, `b` and `c`.
type Inputs = [Tensor<3>; 5];
type Layers<const N: usize> = [(&'static str, fn([Tensor<3>; N]) -> Tensor<3>); 2];

const LAYERS: Layers<5> = [(KEPT, fused), (COMPOSED, composed)];
const RECURRENCES: Layers<2> =
    [(KEPT, associative), (COMPOSED, |[a, b]| linear_recurrence(a, b, None, 1))];
const ASSOCIATIVE: &str = "associative_scan, sequence";

fn fused([u, delta, a, b, c]: Inputs) -> Tensor<3> {
    selective_scan(u, delta, a.squeeze_dim(0), b, c, None, 1).0
}

fn composed([u, delta, a, b, c]: Inputs) -> Tensor<3> {
    let gates = (delta.clone().unsqueeze_dim::<4>(3) * a.unsqueeze()).exp();
    let states =
        linear_recurrence(gates, (delta * u).unsqueeze_dim(3) * b.unsqueeze_dim(2), None, 1);
    (states * c.unsqueeze_dim(2)).sum_dim(3).squeeze_dim(3)
}

fn layers(bench: &Bench) -> impl Iterator<Item = (String, [usize; 3], Inputs)> {
    let shapes: &[[usize; 3]] =
        if bench.is_gpu() { &[[8, 2048, 1536], [1, 32768, 256]] } else { &[[2, 1024, 256]] };
    shapes.iter().map(|&[batch, len, channels]| {
        let shape = [batch, bench.shrunk(len), channels];
        let [b, c] = [(); 2].map(|()| bench.random([batch, shape[1], STATES]));
        let (delta, a) =
            (bench.random(shape) * 0.05 + 0.05, bench.random([1, channels, STATES]) - 1.);
        let name = format!("selective_scan [{batch}, {}, {channels}, {STATES}]", shape[1]);
        (name, shape, [bench.random(shape), delta, a, b, c])
    })
}

fn sequence(bench: &Bench) -> [Tensor<3>; 2] {
    let shape = [bench.scaled(4), 4096, 1024];
    [bench.random(shape) * 0.001 + 0.999, bench.random(shape)]
}

fn associative(pair: [Tensor<3>; 2]) -> Tensor<3> {
    let [_, states] =
        associative_scan(pair, 1, |[a1, b1], [a2, b2]| [a1 * a2.clone(), a2 * b1 + b2]);
    states
}

/// Forward alone, and with the gradients of the output's sum.
fn both_passes<const N: usize>(
    bench: &Bench,
    name: &str,
    (operator, shape): (&str, [usize; 3]),
    inputs: &[Tensor<3>; N],
    layers: Layers<N>,
) -> Result<[Row; 2]> {
    let request =
        |backward: bool| Some(Request { operator, backward, shape: &shape, indices: &[] });
    let forward = layers.map(|(side, layer)| Side::new(side, || inputs.clone(), layer));
    let both = layers.map(|(side, layer)| {
        Side::new(side, || inputs.each_ref().map(tracked), move |x| layer(x).sum().backward())
    });
    Ok([
        bench.compare(format!("{name}, forward only"), &forward, request(false))?,
        bench.compare(name.into(), &both, request(true))?,
    ])
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, shape, inputs) in layers(bench) {
        rows.extend(both_passes(bench, &name, ("selective_scan", shape), &inputs, LAYERS)?);
    }
    let pair = sequence(bench);
    let request = ("linear_recurrence", pair[0].dims());
    rows.extend(both_passes(bench, ASSOCIATIVE, request, &pair, RECURRENCES)?);

    let [a, b, state] = [(); 3].map(|()| bench.random([bench.scaled(8), 1, 4096]));
    let step = || (a.clone(), b.clone(), state.clone());
    let sides = [
        Side::new(KEPT, step, |(a, b, h)| linear_recurrence_with_state(a, b, Some(h), 1)),
        Side::new(COMPOSED, step, |(a, b, h)| linear_recurrence(a, b, Some(h), 1)),
        Side::new("Burn", step, |(a, b, h)| a * h + b),
    ];
    rows.push(bench.compare(format!("decoding step {:?}", a.dims()), &sides, None)?);
    Ok(rows)
}

pub fn memory(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    // The composed layer of a GPU's first shape is three times as large as any other workload.
    if let Some((name, _, inputs)) = layers(bench).last() {
        rows.extend(memory_of_both_passes(bench, &name, &inputs, &LAYERS)?);
    }
    rows.extend(memory_of_both_passes(bench, ASSOCIATIVE, &sequence(bench), &RECURRENCES)?);
    Ok(rows)
}

/// Beside the size of the inputs, which is not counted.
fn memory_of_both_passes<const N: usize>(
    bench: &Bench,
    name: &str,
    inputs: &[Tensor<3>; N],
    layers: &Layers<N>,
) -> Result<[Row; 2]> {
    let bytes: usize = inputs.iter().map(|x| x.shape().num_elements() * x.dtype().size()).sum();
    let mut rows = [format!("{name}, forward only"), name.into()]
        .map(|workload| Row { workload, figures: vec![("inputs".into(), bytes as f64 / 1024.)] });
    for (side, layer) in layers {
        let both = || {
            let y = layer(inputs.each_ref().map(tracked));
            (y.clone().sum().backward(), y)
        };
        rows[0].figures.push(bench.kibibytes(side, || layer(inputs.clone()))?);
        rows[1].figures.push(bench.kibibytes(side, both)?);
    }
    Ok(rows)
}

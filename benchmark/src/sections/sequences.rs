//! The scans of sequence models, beside the same work made of other operators.

use anyhow::Result;
use burn::tensor::Tensor;
use burn_scan::{
    associative_scan, linear_recurrence, linear_recurrence_with_state, selective_scan,
};

use crate::bench::{Bench, tracked};
use crate::peers::Request;
use crate::side::Side;
use crate::table::{KEPT, Row};

const STATES: usize = 16;
/// The side that is built on `linear_recurrence`.
const COMPOSED: &str = "composed";

/// `u`, `delta`, `a` with a leading 1, `b` and `c`.
type Inputs = [Tensor<3>; 5];
type Layer = fn(Inputs) -> Tensor<3>;

const LAYERS: [(&str, Layer); 2] = [(KEPT, fused), (COMPOSED, composed)];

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

fn associative(pair: [Tensor<3>; 2]) -> [Tensor<3>; 2] {
    associative_scan(pair, 1, |[a1, b1], [a2, b2]| [a1 * a2.clone(), a2 * b1 + b2])
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, shape, inputs) in layers(bench) {
        let request =
            |backward| Request { operator: "selective_scan", backward, shape, indices: &[] };
        let forward = LAYERS.map(|(side, layer)| Side::new(side, || inputs.clone(), layer));
        rows.push(bench.compare(
            format!("{name}, forward only"),
            &forward,
            Some(request(false)),
        )?);
        let both = LAYERS.map(|(side, layer)| {
            Side::new(side, || inputs.each_ref().map(tracked), move |x| layer(x).sum().backward())
        });
        rows.push(bench.compare(name, &both, Some(request(true)))?);
    }

    let pair = sequence(bench);
    let request = Request {
        operator: "linear_recurrence",
        backward: false,
        shape: pair[0].dims(),
        indices: &[],
    };
    let sides = [
        Side::new(KEPT, || pair.clone(), associative),
        Side::new(COMPOSED, || pair.clone(), |[a, b]| linear_recurrence(a, b, None, 1)),
    ];
    rows.push(bench.compare(
        "associative_scan, sequence, forward only".into(),
        &sides,
        Some(request),
    )?);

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
    let inputs_of = |tensors: &[Tensor<3>]| {
        let elements: usize = tensors.iter().map(|tensor| tensor.shape().num_elements()).sum();
        ("inputs".to_owned(), elements as f64 / 256.)
    };
    let mut rows = Vec::new();
    for (workload, _, inputs) in layers(bench) {
        let mut figures = vec![inputs_of(&inputs)];
        for (side, layer) in LAYERS {
            let both = || {
                let y = layer(inputs.each_ref().map(tracked));
                (y.clone().sum().backward(), y)
            };
            figures.push(bench.kibibytes(side, both)?);
        }
        rows.push(Row { workload, figures });
    }
    let pair = sequence(bench);
    let forward = bench.kibibytes(KEPT, || associative(pair.clone()))?;
    let both = bench.kibibytes(KEPT, || {
        associative(pair.each_ref().map(tracked))[1].clone().sum().backward()
    })?;
    for (passes, figure) in [(", forward only", forward), ("", both)] {
        let figures = vec![inputs_of(&pair), figure];
        rows.push(Row { workload: format!("associative_scan, sequence{passes}"), figures });
    }
    Ok(rows)
}

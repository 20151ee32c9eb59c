//! `linear_attention` and `causal_conv1d`, on the layers of three kinds of model.

use anyhow::Result;
use burn::tensor::Tensor;
use burn_scan::{LinearAttention, linear_attention};
use report::side::Side;
use report::{chunked_delta_rule, duplicate};

use crate::bench::{Bench, tracked};
use crate::models::operators::{BUILT_IN, BURN_SCAN};
use crate::peers::Request;
use crate::table::{KEPT, Row};

const GATED_DELTA: &str = "gated-delta";

/// `q`, `k`, `v`, the gates' logarithms and `beta`.
type Inputs = [Tensor<4>; 5];

/// `sizes` are the batch, the tokens, the heads, the value heads, the keys and the values.
struct Layer {
    rule: &'static str,
    sizes: [usize; 6],
}

impl Layer {
    fn all(bench: &Bench) -> [Self; 3] {
        let (batch, len) = (bench.scaled(1), bench.shrunk(1024).next_multiple_of(64));
        [(GATED_DELTA, [4, 4, 128, 128]), ("mamba2", [1, 8, 128, 64]), ("gla", [4, 4, 64, 128])]
            .map(|(rule, [heads, value_heads, keys, values])| Self {
                rule,
                sizes: [batch, len, heads, value_heads, keys, values],
            })
    }

    fn inputs(&self, bench: &Bench) -> Inputs {
        let [batch, len, heads, value_heads, keys, values] = self.sizes;
        let random = |heads: usize, width: usize| {
            bench.random([batch, len, heads * width]).reshape([batch, len, heads, width])
        };
        [
            random(heads, keys) * 0.15,
            random(heads, keys) * 0.15,
            random(value_heads, values),
            random(value_heads, if self.rule == "gla" { keys } else { 1 }) * 0.05 - 0.05,
            random(value_heads, 1) * 0.5 + 0.5,
        ]
    }

    fn attend(
        &self,
        [q, k, v, log_decay, beta]: Inputs,
        state: Option<Tensor<4>>,
    ) -> (Tensor<4>, Tensor<4>) {
        let options = LinearAttention::new().log_decay(log_decay).state(state);
        linear_attention(
            q,
            k,
            v,
            if self.rule == GATED_DELTA { options.beta(beta.squeeze_dim(3)) } else { options },
        )
    }

    fn request(&self, backward: bool) -> Request<'_> {
        Request { operator: self.rule, backward, shape: &self.sizes, indices: &[] }
    }
}

fn leaves(inputs: &Inputs) -> Inputs {
    inputs.clone().map(|x| Tensor::from_inner(x).require_grad())
}

fn in_burn([q, k, v, log_decay, beta]: Inputs) -> Tensor<4> {
    chunked_delta_rule([q, k, v], log_decay.squeeze_dim(3), beta.squeeze_dim(3))
}

fn convolution_inputs(bench: &Bench) -> [Tensor<3>; 2] {
    [bench.random([bench.scaled(1), bench.shrunk(1024), 1536]), bench.random([1, 1536, 4])]
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let [delta, ..] = Layer::all(bench);
    let mut long = Layer { ..delta };
    long.sizes[1] *= 10;
    for layer in Layer::all(bench) {
        let (inputs, sides) = (layer.inputs(bench), 1 + usize::from(layer.rule == GATED_DELTA));
        let ways: [(&str, &dyn Fn(Inputs) -> Tensor<4>); 2] =
            [(KEPT, &|x| layer.attend(x, None).0), ("Burn", &in_burn)];
        let forward = ways.map(|(side, way)| Side::new(side, || inputs.clone(), way));
        let both = ways.map(|(side, way)| {
            Side::new(side, || leaves(&inputs), move |x| way(x).square().sum().backward())
        });
        rows.push(bench.compare(
            format!("{}, forward only", layer.rule),
            &forward[..sides],
            Some(layer.request(false)),
        )?);
        rows.push(bench.compare(layer.rule.into(), &both[..sides], Some(layer.request(true)))?);
    }
    let inputs = long.inputs(bench);
    let side =
        Side::new(KEPT, || leaves(&inputs), |x| long.attend(x, None).0.square().sum().backward());
    rows.push(bench.compare(format!("{GATED_DELTA}, ten times the tokens"), &[side], None)?);

    let step = Layer { rule: GATED_DELTA, sizes: [bench.scaled(1), 1, 32, 32, 128, 128] };
    let (inputs, state) = (step.inputs(bench), bench.random([step.sizes[0] * 32, 128, 128]));
    let owned = || (inputs.clone(), duplicate(&state).reshape([-1, 32, 128, 128]));
    let side = Side::new(KEPT, owned, |(x, state)| step.attend(x, Some(state)));
    rows.push(bench.compare("decode".into(), &[side], Some(step.request(false)))?);

    let inputs = convolution_inputs(bench);
    let ways = [(KEPT, BURN_SCAN.convolve), ("Burn", BUILT_IN.convolve)];
    let forward = ways.map(|(side, way)| {
        Side::new(side, || inputs.clone(), move |[x, weight]| way(x, weight.squeeze_dim(0)))
    });
    let both = ways.map(|(side, way)| {
        let step = move |[x, weight]: [Tensor<3>; 2]| {
            way(x, weight.squeeze_dim(0)).square().sum().backward()
        };
        Side::new(side, || inputs.each_ref().map(tracked), step)
    });
    let shape = &inputs[0].dims();
    let request =
        |backward: bool| Some(Request { operator: "causal_conv1d", backward, shape, indices: &[] });
    rows.push(bench.compare("convolution, forward only".into(), &forward, request(false))?);
    rows.push(bench.compare("convolution".into(), &both, request(true))?);
    Ok(rows)
}

/// Both passes, beside the size of the inputs, which is not counted.
pub fn memory(bench: &Bench) -> Result<Vec<Row>> {
    let row = |workload: &str, elements: usize, ours: (String, f64)| Row {
        workload: workload.into(),
        figures: vec![ours, ("inputs".into(), (elements * size_of::<f32>()) as f64 / 1024.)],
    };
    let mut rows = Vec::new();
    for layer in Layer::all(bench) {
        let inputs = layer.inputs(bench);
        let both = || {
            let (o, last) = layer.attend(leaves(&inputs), None);
            (o.clone().sum().backward(), o, last)
        };
        rows.push(row(
            layer.rule,
            inputs.iter().map(|x| x.shape().num_elements()).sum(),
            bench.kibibytes(KEPT, both)?,
        ));
    }
    let [x, weight] = &convolution_inputs(bench);
    let both = || {
        let y = (BURN_SCAN.convolve)(tracked(x), tracked(weight).squeeze_dim(0));
        (y.clone().sum().backward(), y)
    };
    rows.push(row("convolution", x.shape().num_elements(), bench.kibibytes(KEPT, both)?));
    Ok(rows)
}

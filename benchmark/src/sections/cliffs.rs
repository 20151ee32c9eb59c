//! Calls that a kernel built for large, even shapes is apt to do badly.

use anyhow::Result;
use burn::tensor::module::conv1d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, IndexingUpdateOp::Add, Tensor};
use burn_scan::{
    CausalConv, Scan, causal_conv1d, cumprod, cumsum, index_add, index_select, linear_recurrence,
    nonzero_along,
};
use report::side::Side;

use super::indices::{UNIFORM, draw, on_device};
use crate::bench::{Bench, Operator, tracked};
use crate::table::{KEPT, Row};

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut compare = |name: &str, x: &Tensor<3>, ours: Operator, side, other: Operator| {
        let sides = [bench.forward(KEPT, x, ours), bench.forward(side, x, other)];
        bench.compare(format!("{name} {:?}", x.dims()), &sides, None).map(|row| rows.push(row))
    };
    for shape in [[40000, 17, 1], [50000, 21, 1], [1000, 33, 64], [4000, 5, 12]] {
        compare("cumsum", &bench.random(shape), &|x| cumsum(x, 1), "Burn", &|x| x.cumsum(1))?;
    }
    for shape in [[16, 2048, 1], [1000, 33, 1], [1, 128, 256], [1, 200, 320], [4, 512, 16]] {
        let x = &(bench.random(shape) * 0.01 + 1.);
        compare("cumprod", x, &|x| cumprod(x, 1), "Burn", &|x| x.cumprod(1))?;
    }

    let (table, column) = (&bench.random([100_000, 4, 1]), bench.random([100_000, 1, 1]));
    let one = || on_device(bench, &[2], [1]);
    compare("one column of", table, &|x| index_select(x, 1, one()), "Burn", &|x| {
        x.select(1, one())
    })?;
    let add = |x| index_add(x, 1, one(), column.clone());
    compare("adding to one column of", table, &add, "Burn", &|x| {
        x.select_assign(1, one(), column.clone(), Add)
    })?;

    for len in [1, 4] {
        let [a, b] = [(); 2].map(|()| bench.random([8, len, 4096]));
        let initial = bench.random([8, 1, 4096]);
        let ours = |b| linear_recurrence(a.clone(), b, Some(initial.clone()), 1);
        compare("linear_recurrence", &b, &ours, "Burn", &|b| {
            let mut state = initial.clone();
            let step = |step| {
                state = a.clone().narrow(1, step, 1) * state.clone() + b.clone().narrow(1, step, 1);
                state.clone()
            };
            Tensor::cat((0..len).map(step).collect(), 1)
        })?;
    }

    let (table, values) = (bench.random([1, 8, 64]), bench.random([1, 1 << 14, 64]));
    let indices = on_device(bench, &draw(1 << 14, 8, UNIFORM), [1 << 14]);
    let halves = values.clone().cast(DType::BF16);
    compare(
        "bf16, not f32, index_add into",
        &table.clone().cast(DType::BF16),
        &|x| index_add(x, 1, indices.clone(), halves.clone()),
        "neighbour",
        &|_| index_add(table.clone(), 1, indices.clone(), values.clone()),
    )?;

    let (in_fours, even) = (|x| cumsum(x, Scan::along(1).chunks(4)), bench.random([32, 4096, 1]));
    compare(
        "chunks(4), not of 4096, in",
        &bench.random([32, 4097, 1]),
        &in_fours,
        "neighbour",
        &|_| in_fours(even.clone()),
    )?;
    rows.extend(masks(bench)?);
    rows.extend(channels_first(bench)?);
    Ok(rows)
}

/// `nonzero_along` with room for every element. Burn's `argwhere` gives only those that it finds.
fn masks(bench: &Bench) -> Result<Vec<Row>> {
    let shapes = [[1, 1 << 22, 1], [2048, 2048, 1], [1, 2048, 2048]];
    let compare = |(shape, share): ([usize; 3], f64)| {
        let mask = bench.random(shape).lower_elem(2. * share - 1.);
        let sides = [
            Side::new(KEPT, || mask.clone(), |mask| nonzero_along(mask, 1, shape[1])),
            Side::new("Burn", || mask.clone().flatten::<1>(0, 2), Tensor::argwhere),
        ];
        bench.compare(format!("nonzero_along {shape:?}, {share} true"), &sides, None)
    };
    shapes.into_iter().flat_map(|shape| [(shape, 0.01), (shape, 0.5)]).map(compare).collect()
}

/// `causal_conv1d` of a transposed `[batch, channels, len]`, which is the layout of Burn's convolution.
fn channels_first(bench: &Bench) -> Result<Vec<Row>> {
    type Convolve = fn([Tensor<3>; 2]) -> Tensor<3>;
    let ours: Convolve = |[x, weight]| {
        causal_conv1d(x.transpose(), weight.squeeze_dim(1), CausalConv::new()).0.transpose()
    };
    let burns: Convolve = |[x, weight]| {
        let [_, channels, len] = x.dims();
        conv1d(x, weight, None, ConvOptions::new([1], [3], [1], channels)).narrow(2, 0, len)
    };
    let (ways, mut rows) = ([(KEPT, ours), ("Burn", burns)], Vec::new());
    for shape in [[1, 1536, 1024], [8, 256, 2000], [16, 512, 48]] {
        let inputs = [bench.random(shape), bench.random([shape[1], 1, 4])];
        let forward = ways.map(|(side, way)| Side::new(side, || inputs.clone(), way));
        let both = ways.map(|(side, way)| {
            Side::new(
                side,
                || inputs.each_ref().map(tracked),
                move |x| way(x).square().sum().backward(),
            )
        });
        rows.push(bench.compare(
            format!("causal_conv1d {shape:?}, forward only"),
            &forward,
            None,
        )?);
        rows.push(bench.compare(format!("causal_conv1d {shape:?}"), &both, None)?);
    }
    Ok(rows)
}

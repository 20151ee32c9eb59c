//! Calls that a kernel built for large, even shapes is apt to do badly.

use anyhow::Result;
use burn::tensor::{DType, IndexingUpdateOp::Add, Tensor};
use burn_scan::{Scan, cumprod, cumsum, index_add, index_select, linear_recurrence};

use super::indices::{UNIFORM, draw, on_device};
use crate::bench::{Bench, Operator};
use crate::table::{KEPT, Row};

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut compare = |name: &str, x: &Tensor<3>, ours: Operator, side, other: Operator| {
        let sides = [bench.forward(KEPT, x, ours), bench.forward(side, x, other)];
        bench.compare(format!("{name} {:?}", x.dims()), &sides, None).map(|row| rows.push(row))
    };
    for shape in [[40000, 17, 1], [1000, 33, 64], [4000, 5, 12]] {
        compare("cumsum", &bench.random(shape), &|x| cumsum(x, 1), "Burn", &|x| x.cumsum(1))?;
    }
    for shape in [[16, 2048, 1], [1000, 33, 1], [1, 128, 256], [4, 512, 16]] {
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
    Ok(rows)
}

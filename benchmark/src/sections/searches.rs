//! `searchsorted`, which Burn lacks.

use anyhow::Result;
use burn::tensor::{Int, Tensor};
use burn_scan::{Side::Left, cumsum, searchsorted};
use report::side::Side;

use super::indices::{UNIFORM, draw, on_device};
use crate::bench::Bench;
use crate::peers::Request;
use crate::table::{KEPT, Row};

/// Rows of `1..=len`, and so many values to find in each.
fn workloads(bench: &Bench) -> [(&'static str, [usize; 3], Vec<i32>); 2] {
    let long = bench.shrunk(1 << 20);
    [("search, one row", [1, long, 1], long), ("search, vocab", [bench.scaled(512), 32768, 1], 8)]
        .map(|(name, shape, count)| (name, shape, draw(shape[0] * count, shape[1], UNIFORM)))
}

fn inputs(bench: &Bench, [rows, len, _]: [usize; 3], wanted: &[i32]) -> [Tensor<2>; 2] {
    let sorted = cumsum(Tensor::ones([rows, len], &bench.device), 1);
    [sorted, on_device(bench, wanted, [rows, wanted.len() / rows]).float()]
}

fn search([sorted, values]: [Tensor<2>; 2]) -> Tensor<2, Int> {
    searchsorted(sorted, values, Left)
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let time = |(name, shape, wanted): (&str, [usize; 3], Vec<i32>)| {
        let inputs = inputs(bench, shape, &wanted);
        let request =
            Request { operator: "searchsorted", backward: false, shape: &shape, indices: &wanted };
        bench.compare(name.into(), &[Side::new(KEPT, || inputs.clone(), search)], Some(request))
    };
    workloads(bench).into_iter().map(time).collect()
}

pub fn memory(bench: &Bench) -> impl Iterator<Item = Result<Row>> {
    workloads(bench).into_iter().map(|(name, shape, wanted)| {
        let inputs = inputs(bench, shape, &wanted);
        let figures = vec![bench.kibibytes(KEPT, || search(inputs.clone()))?];
        Ok(Row { workload: name.into(), figures })
    })
}

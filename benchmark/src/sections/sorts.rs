//! `topk` and `sort`, with their indices, along rows.

use anyhow::Result;
use burn::tensor::Tensor;
use burn_scan::{Order, select, topk};
use report::side::Side;

use crate::bench::Bench;
use crate::peers::Request;
use crate::table::{KEPT, Row};

/// The rows, their length and `k`.
fn workloads(bench: &Bench) -> [(&'static str, [usize; 3]); 5] {
    let long = bench.scaled(1 << 22);
    [
        ("topk-vocab", [bench.scaled(32), 131_072, 50]),
        ("topk-experts", [bench.scaled(16384), 256, 8]),
        ("sort-long", [1, long, long]),
        ("sort-vocab", [bench.scaled(32), 131_072, 131_072]),
        ("sort-short", [bench.scaled(16384), 256, 256]),
    ]
}

fn input(bench: &Bench, [rows, len, _]: [usize; 3]) -> Tensor<2> {
    select(bench.random([rows, len, 1]), 2, 0)
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let time = |(name, shape @ [_, len, k]): (&str, [usize; 3])| {
        let x = input(bench, shape);
        let burns = move |x: Tensor<2>| {
            if k < len { x.topk_with_indices(k, 1) } else { x.sort_descending_with_indices(1) }
        };
        let sides = [
            Side::new(KEPT, || x.clone(), move |x| topk(x, k, 1, Order::Descending)),
            Side::new("Burn", || x.clone(), burns),
        ];
        bench.compare(
            name.into(),
            &sides,
            Some(Request { operator: "topk", backward: false, shape: &shape, indices: &[] }),
        )
    };
    workloads(bench).into_iter().map(time).collect()
}

pub fn memory(bench: &Bench) -> impl Iterator<Item = Result<Row>> {
    workloads(bench).into_iter().map(|(name, shape)| {
        let x = input(bench, shape);
        let figures =
            vec![bench.kibibytes(KEPT, || topk(x.clone(), shape[2], 1, Order::Descending))?];
        Ok(Row { workload: name.into(), figures })
    })
}

//! `index_select` and `gather`.

use anyhow::Result;
use burn::tensor::{Int, Tensor, TensorData};
use burn_scan::{gather, index_select};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::bench::{Bench, Operator, tracked};
use crate::peers::Request;
use crate::table::{KEPT, Row};
use crate::upstream::root;

/// Turns a draw from `[0, 1)` into one of so many rows.
type Skew = fn(f64, f64) -> f64;
const UNIFORM: Skew = |draw, rows| draw * rows;
const ZIPF: Skew = |draw, rows| rows.powf(draw) - 1.;
const SAME: Skew = |_, _| 0.;

fn draw(count: usize, rows: usize, skew: Skew) -> Vec<i32> {
    let random = StdRng::seed_from_u64(0).random_iter::<f64>();
    random.take(count).map(|draw| skew(draw, rows as f64) as i32).collect()
}

fn workloads(bench: &Bench) -> [(&'static str, [usize; 3], Vec<i32>); 5] {
    let scaled = |size: usize| bench.scaled(size);
    let vocabulary = [1, bench.shrunk(50257), 768];
    [
        ("embed", vocabulary, scaled(8192), ZIPF),
        ("embed-same", vocabulary, scaled(8192), SAME),
        ("graph", [1, scaled(1 << 17), 16], scaled(1 << 19), UNIFORM),
        ("flat", [1, scaled(1 << 19), 1], scaled(1 << 19), UNIFORM),
        ("columns", [scaled(512), 8192, 1], 4096, UNIFORM),
    ]
    .map(|(name, shape, count, skew)| (name, shape, draw(count, shape[1], skew)))
}

fn on_device<const D: usize>(bench: &Bench, indices: &[i32], shape: [usize; D]) -> Tensor<D, Int> {
    Tensor::from_data(TensorData::new(indices.to_vec(), shape), &bench.device)
}

fn both_passes(
    bench: &Bench,
    name: &str,
    request: Request,
    [ours, burn]: [Operator; 2],
) -> Result<[Row; 2]> {
    let x = &bench.random(request.shape);
    let upstream = bench.random(ours(x.clone()).dims());
    let forward = [bench.forward(KEPT, x, ours), bench.forward("Burn", x, burn)];
    let backward = [(KEPT, ours), ("Burn", burn)]
        .map(|(side, operator)| bench.backward(side, x, operator, || upstream.clone()));
    Ok([
        bench.compare(name.into(), &forward, Some(request))?,
        bench.compare(
            format!("{name}, backward"),
            &backward,
            Some(Request { backward: true, ..request }),
        )?,
    ])
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, shape, indices) in workloads(bench) {
        let list = on_device(bench, &indices, [indices.len()]);
        let request =
            Request { operator: "index_select", backward: false, shape, indices: &indices };
        rows.extend(both_passes(
            bench,
            name,
            request,
            [&|x| index_select(x, 1, list.clone()), &|x| x.select(1, list.clone())],
        )?);
    }
    // As contextual position encoding does: many reads from each short row.
    let (lanes, len, reads) = (bench.scaled(4096), 64, 512);
    let indices = draw(lanes * reads, len, UNIFORM);
    let each = on_device(bench, &indices, [lanes, reads, 1]);
    let request =
        Request { operator: "gather", backward: false, shape: [lanes, len, 1], indices: &indices };
    rows.extend(both_passes(
        bench,
        "gather",
        request,
        [&|x| gather(x, 1, each.clone()), &|x| x.gather(1, each.clone())],
    )?);
    Ok(rows)
}

pub fn memory(bench: &Bench) -> impl Iterator<Item = Result<Row>> {
    workloads(bench).into_iter().map(|(name, shape, indices)| {
        let (x, list) = (bench.random(shape), on_device(bench, &indices, [indices.len()]));
        let upstream = bench.random([shape[0], indices.len(), shape[2]]);
        let peak = |side: &str, output: Tensor<3>| {
            let root = root(bench.backend, output, upstream.clone());
            bench.kibibytes(side, || root.backward())
        };
        let figures = vec![
            peak(KEPT, index_select(tracked(&x), 1, list.clone()))?,
            peak("Burn", tracked(&x).select(1, list))?,
        ];
        Ok(Row { workload: format!("{name}, backward"), figures })
    })
}

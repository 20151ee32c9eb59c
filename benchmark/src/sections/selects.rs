//! `index_select`, `take` and `gather`.

use anyhow::Result;
use burn::tensor::Tensor;
use burn_scan::{gather, index_select, take};
use report::side::Side;

use super::indices::{on_device, short_rows, workloads};
use crate::bench::{Bench, Operator, tracked};
use crate::models::operators::for_each_element;
use crate::peers::Request;
use crate::table::{KEPT, Row};
use crate::upstream::root;

fn both_passes(
    bench: &Bench,
    name: &str,
    request: Request,
    sides: &[(&'static str, Operator)],
) -> Result<[Row; 2]> {
    let x = &bench.random(request.shape.try_into()?);
    let upstream = bench.random(sides[0].1(x.clone()).dims());
    let forward =
        Vec::from_iter(sides.iter().map(|&(side, operator)| bench.forward(side, x, operator)));
    let backward = Vec::from_iter(
        sides
            .iter()
            .map(|&(side, operator)| bench.backward(side, x, operator, || upstream.clone())),
    );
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
            Request { operator: "index_select", backward: false, shape: &shape, indices: &indices };
        // On a GPU, the gradient of Burn's `gather` adds with atomics.
        let sides: [(_, Operator); 3] = [
            (KEPT, &|x| index_select(x, 1, list.clone())),
            ("Burn", &|x| x.select(1, list.clone())),
            ("Burn, atomic", &|x| x.gather(1, for_each_element(list.clone(), 1, shape))),
        ];
        rows.extend(both_passes(bench, name, request, &sides[..2 + usize::from(bench.is_gpu())])?);
        let (x, ids) = (bench.random(shape), list.unsqueeze::<2>());
        let sides = [
            Side::new(KEPT, || (x.clone(), ids.clone()), |(x, ids)| take::<3, 2, 4, _>(x, 1, ids)),
            Side::new("Burn", || (x.clone(), ids.clone()), |(x, ids)| x.take::<2, 4>(1, ids)),
        ];
        rows.push(bench.compare(format!("{name}, take"), &sides, Some(request))?);
    }
    let (shape, indices) = short_rows(bench);
    let each = on_device(bench, &indices, [shape[0], indices.len() / shape[0], 1]);
    let request = Request { operator: "gather", backward: false, shape: &shape, indices: &indices };
    rows.extend(both_passes(
        bench,
        "gather",
        request,
        &[(KEPT, &|x| gather(x, 1, each.clone())), ("Burn", &|x| x.gather(1, each.clone()))],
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

//! `index_reduce` and `scatter_reduce`.

use anyhow::Result;
use burn::tensor::{IndexingUpdateOp, Int, Tensor};
use burn_scan::{Reduce, index_reduce, scatter_reduce};

use super::indices::{on_device, short_rows, workloads};
use crate::bench::Bench;
use crate::peers::Request;
use crate::table::{KEPT, Row};

/// Each with Burn's own, where it has one.
const REDUCTIONS: [(&str, Reduce, Option<IndexingUpdateOp>); 3] = [
    ("mean", Reduce::Mean, None),
    ("max", Reduce::Max, Some(IndexingUpdateOp::Max)),
    ("last", Reduce::Last, Some(IndexingUpdateOp::Assign)),
];

/// A table with its values, and one list of indices or an index for each value.
struct Case {
    name: &'static str,
    indices: Vec<i32>,
    on_device: Tensor<3, Int>,
    table: Tensor<3>,
    values: Tensor<3>,
}

impl Case {
    fn all(bench: &Bench) -> impl Iterator<Item = Self> {
        let (shape, indices) = short_rows(bench);
        let lists = workloads(bench).into_iter().map(|workload| (workload, 1));
        lists.chain([(("scatter", shape, indices), shape[0])]).map(
            |((name, shape, indices), lists)| {
                let items = indices.len() / lists;
                let (table, values) =
                    (bench.random(shape), bench.random([shape[0], items, shape[2]]));
                Self {
                    name,
                    on_device: on_device(bench, &indices, [lists, items, 1]),
                    indices,
                    table,
                    values,
                }
            },
        )
    }

    fn list(&self) -> Option<Tensor<1, Int>> {
        (self.on_device.dims()[0] == 1).then(|| self.on_device.clone().flatten(0, 2))
    }

    fn ours(&self, values: Tensor<3>, reduce: Reduce) -> Tensor<3> {
        match self.list() {
            Some(list) => index_reduce(self.table.clone(), 1, list, values, reduce),
            None => scatter_reduce(self.table.clone(), 1, self.on_device.clone(), values, reduce),
        }
    }

    fn burn(&self, values: Tensor<3>, update: IndexingUpdateOp) -> Tensor<3> {
        match self.list() {
            Some(list) => self.table.clone().select_assign(1, list, values, update),
            None => self.table.clone().scatter(1, self.on_device.clone(), values, update),
        }
    }
}

/// Burn's gradients are undefined where indices repeat, so its backward passes are left out.
pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for case in Case::all(bench) {
        let case = &case;
        for (name, reduce, update) in REDUCTIONS {
            let family = if case.list().is_some() { "index_reduce" } else { "scatter_reduce" };
            let (operator, shape) = (&format!("{family} {name}"), case.table.dims());
            let request =
                Request { operator, backward: false, shape: &shape, indices: &case.indices };
            let ours = |values: Tensor<3>| case.ours(values, reduce);
            let burn = update.map(|update| move |values: Tensor<3>| case.burn(values, update));
            let mut forward = vec![bench.forward(KEPT, &case.values, &ours)];
            forward.extend(burn.as_ref().map(|burn| bench.forward("Burn", &case.values, burn)));
            let workload = format!("{}, {name}", case.name);
            rows.push(bench.compare(workload.clone(), &forward, Some(request))?);

            let backward = [bench.backward(KEPT, &case.values, &ours, || case.table.clone())];
            let request = Request { backward: true, ..request };
            rows.push(bench.compare(format!("{workload}, backward"), &backward, Some(request))?);
        }
    }
    Ok(rows)
}

pub fn memory(bench: &Bench) -> impl Iterator<Item = Result<Row>> {
    Case::all(bench).filter(|case| case.name == "graph").flat_map(|case| {
        REDUCTIONS.map(|(name, reduce, update)| {
            let mut figures =
                vec![bench.kibibytes(KEPT, || case.ours(case.values.clone(), reduce))?];
            if let Some(update) = update {
                figures.push(bench.kibibytes("Burn", || case.burn(case.values.clone(), update))?);
            }
            Ok(Row { workload: format!("{}, {name}", case.name), figures })
        })
    })
}

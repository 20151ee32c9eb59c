//! Each path that is valid for a call on the CPU, beside the planner's choice.

use anyhow::Result;
use burn::tensor::{DType, Tensor};
use burn_scan::force::{self, AddPath, Forced, ScanPath};
use burn_scan::{cumsum, index_add};
use report::duplicate;
use report::side::Side;

use super::{indices, scans};
use crate::bench::Bench;
use crate::table::{KEPT, Row};

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, shape) in scans::workloads(bench) {
        let x = bench.random(shape);
        rows.push(compare(bench, name.into(), || duplicate(&x), |x| cumsum(x, 1))?);
    }
    // A model's positions are the running count of its tokens.
    let counts = bench.random([bench.shrunk(256), 4096, 1]).greater_elem(0).int();
    rows.push(compare(bench, "positions".into(), || counts.clone(), |x| cumsum(x, 1))?);

    let one_column = ("one column", [bench.shrunk(100_000), 4, 1], vec![2]);
    for (name, shape, list) in indices::workloads(bench).into_iter().chain([one_column]) {
        let indices = indices::on_device(bench, &list, [list.len()]);
        for dtype in [DType::F32, DType::BF16]
            .into_iter()
            .filter(|&dtype| bench.device.supports_dtype(dtype))
        {
            let [table, values] = [shape, [shape[0], list.len(), shape[2]]]
                .map(|shape| bench.random(shape).cast(dtype));
            let add = |table: Tensor<3>| index_add(table, 1, indices.clone(), values.clone());
            rows.push(compare(
                bench,
                format!("{name}, {}", dtype.name()),
                || duplicate(&table),
                add,
            )?);
        }
    }
    Ok(rows)
}

fn compare<T: 'static>(
    bench: &Bench,
    name: String,
    input: impl Fn() -> T + Copy,
    call: impl Fn(T) -> T + Copy,
) -> Result<Row> {
    let side = |name: &'static str, forced: Forced| {
        Side::new(name, input, move |x| force::with(forced, || call(x)).0)
    };
    let mut sides = vec![side(KEPT, Forced::default())];
    let scans = ScanPath::ALL.map(|path| Forced { scan_path: Some(path), ..Forced::default() });
    let adds = AddPath::ALL.map(|path| Forced { add_path: Some(path), ..Forced::default() });
    for forced in scans.into_iter().chain(adds) {
        let taken = force::with(forced, || call(input())).1;
        let scan = forced.scan_path.filter(|&path| taken.scans.iter().any(|ran| ran.0 == path));
        let add = forced.add_path.filter(|path| taken.adds.contains(path));
        let name = scan.map(|path| format!("{path:?}")).or(add.map(|path| format!("{path:?}")));
        sides.extend(name.map(|name| side(name.leak(), forced)));
    }
    bench.compare(name, &sides, None)
}

//! `cumsum`.

use anyhow::Result;
use burn::tensor::{DType, Tensor};
use burn_scan::{Scan, cumsum};
use report::duplicate;

use crate::bench::{Bench, Operator};
use crate::peers::Request;
use crate::table::{KEPT, OWNED, Row};

const OURS: Operator = &|x| cumsum(x, 1);
const BURN: Operator = &|x| x.cumsum(1);

pub fn workloads(bench: &Bench) -> [(&'static str, [usize; 3]); 9] {
    let scaled = |size: usize| bench.scaled(size);
    [
        ("long", [1, scaled(1 << 24), 1]),
        ("few-rows", [8, scaled(1 << 21), 1]),
        ("tall", [1, scaled(1 << 21), 8]),
        ("vocab", [scaled(512), 32768, 1]),
        ("short", [scaled(1 << 18), 64, 1]),
        ("sequence", [scaled(4), 4096, bench.shrunk(4096).min(1024)]),
        ("ragged", [scaled(333), 50257, 1]),
        ("gates", [8, bench.shrunk(8192), 16]),
        ("small", [32, 512, 1]),
    ]
}

/// What fits a core's second cache, and what fits the shared one.
const CACHED: [(&str, [usize; 3]); 4] = [
    ("rows in L2", [16, 2048, 1]),
    ("columns in L2", [1, 128, 256]),
    ("rows in L3", [32, 32768, 1]),
    ("columns in L3", [1, 1024, 1024]),
];

/// A call that allocates is set beside others that do, and one in place beside others in place.
pub fn shapes(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let cached = CACHED.into_iter().filter(|_| !bench.is_gpu());
    for (name, shape) in workloads(bench).into_iter().chain(cached) {
        let x = &bench.random(shape);
        let request =
            |operator, backward| Some(Request { operator, backward, shape: &shape, indices: &[] });
        let mut forward = vec![bench.forward(KEPT, x, OURS), bench.copy(x)];
        let mut backward = vec![bench.backward(KEPT, x, OURS, || x.clone()), bench.copy(x)];
        if bench.burn_can_scan(shape) {
            forward.push(bench.forward("Burn", x, BURN));
            backward.push(bench.backward("Burn", x, BURN, || x.clone()));
        }
        let in_place = [bench.forward_owned(KEPT, x, OURS), bench.pass(x)];
        let backward_in_place = [bench.backward(KEPT, x, OURS, || duplicate(x)), bench.pass(x)];
        rows.extend([
            bench.compare(name.into(), &forward, request("cumsum", false))?,
            bench.compare(format!("{name}, in place"), &in_place, request("cumsum_", false))?,
            bench.compare(format!("{name}, backward"), &backward, request("cumsum", true))?,
            bench.compare(format!("{name}, backward in place"), &backward_in_place, None)?,
        ]);
    }
    Ok(rows)
}

pub fn variants(bench: &Bench) -> Result<Vec<Row>> {
    let [lanes, len] = [bench.scaled(512), 32768];
    let plain = bench.random([lanes, len, 1]);
    let compare = |name: String, x: &Tensor<3>, operator: Operator| {
        let mut sides = vec![
            bench.forward_owned(OWNED, x, operator),
            bench.forward_owned("plain", &plain, OURS),
        ];
        sides.extend(bench.is_gpu().then(|| bench.copy(x)));
        bench.compare(name, &sides, None)
    };
    let mut rows = vec![
        compare("reverse".into(), &plain, &|x| cumsum(x, Scan::along(1).reverse(true)))?,
        compare("exclusive".into(), &plain, &|x| cumsum(x, Scan::along(1).exclusive(true)))?,
        compare("transposed".into(), &bench.random([len, lanes, 1]), &|x| {
            cumsum(x.swap_dims(0, 1), 1)
        })?,
    ];
    for inner in [2, 3, 4, 5, 8] {
        rows.push(compare(
            format!("inner {inner}"),
            &bench.random([lanes, len / inner, inner]),
            OURS,
        )?);
    }
    for dtype in
        [DType::F16, DType::BF16].into_iter().filter(|&dtype| bench.device.supports_dtype(dtype))
    {
        rows.push(compare(dtype.name().into(), &plain.clone().cast(dtype), OURS)?);
    }
    Ok(rows)
}

pub fn lengths(bench: &Bench) -> Result<Vec<Row>> {
    let compare = |power: usize| {
        let x = &bench.random([1, 1 << power, 1]);
        let sides = [bench.forward_owned(OWNED, x, OURS), bench.pass(x)];
        bench.compare(format!("2^{power}"), &sides, None)
    };
    (10..=28).step_by(2).filter(|power| 1 << power <= bench.shrunk(1 << 28)).map(compare).collect()
}

pub fn memory(bench: &Bench) -> impl Iterator<Item = Result<Row>> {
    workloads(bench).into_iter().map(|(name, shape)| {
        let x = bench.random(shape);
        let owned = duplicate(&x);
        let mut figures = vec![
            bench.kibibytes(KEPT, || OURS(x.clone()))?,
            bench.kibibytes(OWNED, || OURS(owned))?,
        ];
        if bench.burn_can_scan(shape) {
            figures.push(bench.kibibytes("Burn", || BURN(x.clone()))?);
        }
        Ok(Row { workload: name.into(), figures })
    })
}

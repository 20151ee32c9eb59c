//! The other scans, and segments.

use anyhow::Result;
use burn::tensor::{Int, Tensor};
use burn_scan::*;

use super::scans::workloads;
use crate::bench::{Bench, Operator, tracked};
use crate::peers::Request;
use crate::table::{KEPT, Row};

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let shapes =
        workloads(bench).into_iter().filter(|(name, _)| matches!(*name, "vocab" | "sequence"));
    for (name, shape) in shapes {
        // Near 1, so that no product spends its time on subnormal numbers.
        let x = &(bench.random(shape) * 0.01 + 1.);
        let gates = bench.random(shape) * 0.001 + 0.999;
        let gates_for =
            |b: &Tensor<3>| if b.device().is_autodiff() { tracked(&gates) } else { gates.clone() };
        let offsets = Tensor::<1, Int>::arange_step(0..shape[1] as i64 + 1, 512, &bench.device);
        let operators: [(&str, Operator, Option<Operator>); 7] = [
            ("linear_recurrence", &|b| linear_recurrence(gates_for(&b), b, None, 1), None),
            ("cumprod", &|x| cumprod(x, 1), Some(&|x| x.cumprod(1))),
            ("cummax", &|x| cummax(x, 1), Some(&|x| x.cummax(1))),
            ("cummin", &|x| cummin(x, 1), Some(&|x| x.cummin(1))),
            ("cummax_with_indices", &|x| cummax_with_indices(x, 1).0, None),
            ("logcumsumexp", &|x| logcumsumexp(x, 1), Some(&|x| x.exp().cumsum(1).log())),
            ("cumsum with offsets", &|x| cumsum(x, Scan::along(1).offsets(offsets.clone())), None),
        ];
        for (operator, ours, burn) in operators {
            let mut sides = vec![
                bench.forward(KEPT, x, ours),
                bench.backward("our backward", x, ours, || x.clone()),
                bench.copy(x),
            ];
            sides.extend(
                burn.filter(|_| bench.burn_can_scan(shape))
                    .map(|burn| bench.forward("Burn", x, burn)),
            );
            let request = Request { operator, backward: false, shape: &shape, indices: &[] };
            rows.push(bench.compare(format!("{operator}, {name}"), &sides, Some(request))?);
        }
    }
    Ok(rows)
}

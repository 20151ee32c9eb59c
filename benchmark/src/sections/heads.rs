//! Both passes of `linear_cross_entropy` and of `gather_log_softmax`, beside `cross_entropy`.

use anyhow::Result;
use burn::tensor::Tensor;
use burn::tensor::activation::log_softmax;
use burn_scan::{CrossEntropy, cross_entropy, gather_log_softmax, select};
use report::side::Side;

use super::indices::{UNIFORM, draw, on_device};
use crate::bench::Bench;
use crate::models::Indices;
use crate::models::operators::{BUILT_IN, BURN_SCAN, PADDING};
use crate::peers::Request;
use crate::table::{KEPT, Row};

const UNFUSED: &str = "with cross_entropy";

type Head = fn(Tensor<2>, Tensor<2>, Indices) -> Tensor<1>;

const HEADS: [(&str, Head); 3] = [
    (KEPT, BURN_SCAN.head),
    (UNFUSED, |x, table, labels| {
        cross_entropy(
            x.matmul(table.transpose()),
            labels,
            CrossEntropy::new().ignore(PADDING as i64),
        )
    }),
    ("Burn", BUILT_IN.head),
];

fn matrix(bench: &Bench, [rows, columns]: [usize; 2]) -> Tensor<2> {
    select(bench.random([rows, columns, 1]), 2, 0)
}

/// The gradients of all the `inputs`.
fn both_passes<const N: usize>(
    inputs: &[Tensor<2>; N],
    loss: impl FnOnce([Tensor<2>; N]) -> Tensor<1>,
) -> [Option<Tensor<2>>; N] {
    let leaves = inputs.clone().map(|input| Tensor::from_inner(input).require_grad());
    let mut gradients = loss(leaves.clone()).backward();
    leaves.map(|leaf| leaf.grad_remove(&mut gradients))
}

/// The rows, the width and the classes, with `x`, the table, and labels of which every so many is ignored.
fn head(bench: &Bench, ignored_one_in: usize) -> ([usize; 3], [Tensor<2>; 2], Vec<i32>) {
    let sizes @ [rows, width, classes] =
        [bench.scaled_within_buffer(2048), 256, bench.shrunk(50257)];
    let label = |(row, label): (usize, i32)| {
        if (row + 1) % ignored_one_in == 0 { PADDING as i32 } else { label + 1 }
    };
    let labels = draw(rows, classes - 1, UNIFORM).into_iter().enumerate().map(label).collect();
    (sizes, [rows, classes].map(|rows| matrix(bench, [rows, width]) * 0.25), labels)
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, ignored_one_in) in [("head", usize::MAX), ("head, half ignored", 2)] {
        let (sizes, inputs, list) = &head(bench, ignored_one_in);
        let labels = &on_device(bench, list, [list.len()]);
        let sides = HEADS.map(|(side, head)| {
            Side::new(
                side,
                || (),
                move |()| both_passes(inputs, |[x, table]| head(x, table, labels.clone())),
            )
        });
        rows.push(bench.compare_slow(
            name.into(),
            &sides,
            Request { operator: "head", backward: true, shape: sizes, indices: list },
            3,
        )?);
    }

    let shape = [bench.scaled(512), 50257, 1];
    let (list, logits) =
        (&draw(shape[0], shape[1], UNIFORM), &[matrix(bench, [shape[0], shape[1]])]);
    let labels = &on_device(bench, list, [list.len()]);
    type Loss = fn(Tensor<2>, Indices) -> Tensor<1>;
    let losses: [(&str, Loss); 3] = [
        (KEPT, |x, labels| {
            let found = gather_log_softmax(x, 1, labels.unsqueeze_dim(1));
            (found.chosen + found.entropy).sum()
        }),
        (UNFUSED, BURN_SCAN.loss),
        ("Burn", |x, labels| {
            let logs = log_softmax(x, 1);
            (logs.clone().gather(1, labels.unsqueeze_dim(1))
                - (logs.clone().exp() * logs).sum_dim(1))
            .sum()
        }),
    ];
    let sides = losses.map(|(side, loss)| {
        Side::new(side, || (), move |()| both_passes(logits, |[x]| loss(x, labels.clone())))
    });
    let request =
        Request { operator: "gather_log_softmax", backward: true, shape: &shape, indices: list };
    rows.push(bench.compare("log-probabilities and entropy".into(), &sides, Some(request))?);
    Ok(rows)
}

pub fn memory(bench: &Bench) -> impl Iterator<Item = Result<Row>> {
    std::iter::once_with(|| {
        let (sizes, inputs, list) = &head(bench, usize::MAX);
        let labels = on_device(bench, list, [list.len()]);
        let sides = HEADS.map(|(side, head)| {
            bench.kibibytes(side, || {
                both_passes(inputs, |[x, table]| head(x, table, labels.clone()))
            })
        });
        let mut figures = sides.into_iter().collect::<Result<Vec<_>>>()?;
        figures.extend(bench.kibibytes_of_peers(Request {
            operator: "head",
            backward: true,
            shape: sizes,
            indices: list,
        })?);
        Ok(Row { workload: "head".into(), figures })
    })
}

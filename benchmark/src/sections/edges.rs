//! Both passes of `gather_reduce` and `unbind`. Each ends in the sum of its output's squares.

use anyhow::Result;
use burn::tensor::Tensor;
use burn_scan::{Edges, Reduce, gather_reduce, select, unbind};
use report::side::Side;

use super::indices::{UNIFORM, draw, on_device};
use crate::bench::{Bench, tracked};
use crate::models::operators::BURN_SCAN;
use crate::peers::Request;
use crate::table::{KEPT, Row};

const BAG: usize = 32;

type Forward = Box<dyn Fn(Tensor<3>) -> Tensor<3> + Sync>;

struct Case {
    name: &'static str,
    /// The rows of `x`, the edges and the width.
    sizes: [usize; 3],
    x: Tensor<3>,
    sides: [(&'static str, Forward); 2],
}

impl Case {
    fn all(bench: &Bench) -> [Self; 2] {
        let sizes @ [nodes, edges, width] =
            [bench.scaled_within_buffer(1 << 15), bench.scaled_within_buffer(1 << 19), 128];
        let ends = draw(2 * edges, nodes, UNIFORM);
        let ends = [0, edges].map(|first| on_device(bench, &ends[first..][..edges], [edges]));
        let weights: Tensor<2> = select(bench.random([edges, 1, 1]), 2, 0);
        let sides = [(KEPT, &BURN_SCAN), ("Burn", bench.built_in())].map(|(side, operators)| {
            let (ends, weights) = (ends.clone(), weights.clone());
            (
                side,
                Box::new(move |x| (operators.propagate)(x, ends.clone(), weights.clone()))
                    as Forward,
            )
        });
        let graph = Self { name: "graph-sum", sizes, x: bench.random([nodes, 1, width]), sides };

        let sizes @ [rows, count, width] = [bench.scaled(1 << 17), bench.scaled(4096) * BAG, 64];
        let ids = on_device(bench, &draw(count, rows, UNIFORM), [count]);
        let bags =
            Edges::bags(ids.clone(), Tensor::arange_step(0..count as i64 + 1, BAG, &bench.device));
        let embed = bench.built_in().embed;
        let sides: [(_, Forward); 2] = [
            (KEPT, Box::new(move |x| gather_reduce(x, bags.clone(), Reduce::Sum))),
            (
                "Burn",
                Box::new(move |x| {
                    embed(x.flatten(0, 1), ids.clone())
                        .reshape([count / BAG, BAG, width])
                        .sum_dim(1)
                }),
            ),
        ];
        [graph, Self { name: "bags", sizes, x: bench.random([rows, 1, width]), sides }]
    }

    fn request(&self) -> Request<'_> {
        Request { operator: self.name, backward: true, shape: &self.sizes, indices: &[] }
    }

    fn both_passes(&self, forward: &Forward) -> Tensor<3> {
        let x = tracked(&self.x);
        x.grad_remove(&mut forward(x.clone()).square().sum().backward()).expect("a gradient")
    }
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for case in &Case::all(bench) {
        let sides = case
            .sides
            .each_ref()
            .map(|(side, forward)| Side::new(side, || (), |()| case.both_passes(forward)));
        rows.push(bench.compare(case.name.into(), &sides, Some(case.request()))?);
    }
    for (name, shape, used) in [
        ("unbind", [128, 256, 128], 128),
        ("unbind-many", [4096, 8, 8], 4096),
        ("unbind-unused", [4096, 8, 8], 1),
    ] {
        let stacked = bench.random(shape);
        let separate =
            Vec::from_iter((0..shape[0]).map(|part| select::<3, 2, _>(stacked.clone(), 0, part)));
        let squares = move |parts: Vec<Tensor<2>>| {
            parts
                .into_iter()
                .take(used)
                .map(|part| part.square().sum())
                .reduce(Tensor::add)
                .expect("a part")
                .backward()
        };
        let leaf = |part: &Tensor<2>| Tensor::from_inner(part.clone()).require_grad();
        let in_a_loop = move |x: Tensor<3>| {
            squares((0..used).map(|part| x.clone().select_dim(0, part)).collect())
        };
        let sides = [
            Side::new(KEPT, || tracked(&stacked), move |x| squares(unbind(x, 0))),
            Side::new("Burn", || tracked(&stacked), in_a_loop),
            Side::new("separate tensors", || separate.iter().map(leaf).collect(), squares),
        ];
        rows.push(bench.compare(name.into(), &sides, None)?);
    }
    Ok(rows)
}

pub fn memory(bench: &Bench) -> impl Iterator<Item = Result<Row>> {
    Case::all(bench).into_iter().map(|case| {
        let sides = case
            .sides
            .iter()
            .map(|(side, forward)| bench.kibibytes(side, || case.both_passes(forward)));
        let mut figures = sides.collect::<Result<Vec<_>>>()?;
        figures.extend(bench.kibibytes_of_peers(case.request())?);
        Ok(Row { workload: case.name.into(), figures })
    })
}

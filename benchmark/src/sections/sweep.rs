//! Seeded calls over every operator, option and dtype that Burn has too, to find where it is ahead.

use anyhow::Result;
use burn::tensor::kind::Ordered;
use burn::tensor::{DType, IndexingUpdateOp::Add, Tensor};
use burn_scan::*;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use report::side::Side;

use super::indices::{UNIFORM, draw, on_device};
use crate::bench::Bench;
use crate::table::{KEPT, Row};

const CALLS: u64 = 300;
const SHOWN: usize = 10;
/// Under this many elements the fixed cost of a call decides.
const LEAST_RANKED: usize = 10_000;
/// A speed under this share of Burn's is more than noise.
const BEHIND: f64 = 0.8;

#[derive(Clone, Copy, Debug)]
enum Function {
    Cumsum,
    Cumprod,
    Cummax,
    Cummin,
    IndexSelect,
    Gather,
    IndexAdd,
    ScatterAdd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Variant {
    Plain,
    Transposed,
    Reverse,
    Exclusive,
    Chunks,
}

struct Case {
    function: Function,
    variant: Variant,
    dtype: DType,
    shape: [usize; 3],
    /// The indices in a lane, or the steps in a chunk.
    count: usize,
}

impl Case {
    fn new(seed: u64) -> Self {
        use {DType::*, Function::*, Variant::*};
        let random = &mut StdRng::seed_from_u64(seed);
        let functions =
            [Cumsum, Cumprod, Cummax, Cummin, IndexSelect, Gather, IndexAdd, ScatterAdd];
        let function = functions[seed as usize % functions.len()];
        let variants = [Plain, Plain, Plain, Transposed, Reverse, Exclusive, Chunks];
        let variants = if function.scans() { &variants[..] } else { &variants[..4] };
        let variant = *variants.choose(random).expect("a variant");
        let dtype =
            *[F32, F32, F32, F64, F16, BF16, I32, I64, I16, U8].choose(random).expect("a dtype");

        // Sizes are even on a logarithmic scale, and half of the lanes are rows.
        let elements = 10f64.powf(random.random_range(3.0..7.));
        let len = elements.powf(random.random_range(0.1..1.));
        let inner = if random.random() { 1. } else { (elements / len).powf(random.random()) };
        let mut shape = [elements / len / inner, len, inner].map(|size| size.round() as usize);
        let count = len.powf(random.random()).round() as usize;
        if variant == Chunks {
            shape[1] -= shape[1] % count;
        }
        Self { function, variant, dtype, shape, count }
    }

    fn name(&self) -> String {
        let Self { function, variant, dtype, shape, count } = self;
        let name = format!("{function:?}, {variant:?}, {}, {shape:?}", dtype.name());
        match (variant, function.scans()) {
            (Variant::Chunks, _) | (_, false) => format!("{name}, {count}"),
            _ => name,
        }
    }

    /// Ours, and Burn's.
    fn sides(&self, bench: &Bench) -> [Side<'_>; 2] {
        let [outer, len, inner] = self.shape;
        let x = match self.variant {
            Variant::Transposed => bench.random([outer, inner, len]),
            _ => bench.random(self.shape),
        };
        let values = bench.random([outer, self.count, inner]);
        match self.dtype.is_float() {
            // So near 1 that no product spends its time on subnormal numbers.
            true => self.sides_of(bench, [x, values].map(|x| (x * 0.01 + 1.).cast(self.dtype))),
            false => {
                self.sides_of(bench, [x, values].map(|x| (x * 50. + 50.).int().cast(self.dtype)))
            }
        }
    }

    fn sides_of<K: Ordered + 'static>(
        &self,
        bench: &Bench,
        [x, values]: [Tensor<3, K>; 2],
    ) -> [Side<'_>; 2] {
        use Function::*;
        let Self { function, variant, shape: [outer, len, inner], count, .. } = *self;
        let x = if variant == Variant::Transposed { x.swap_dims(1, 2) } else { x };
        let list = on_device(bench, &draw(count, len, UNIFORM), [count]);
        let each = on_device(bench, &draw(outer * count * inner, len, UNIFORM), values.dims());
        let inputs = move || (x.clone(), values.clone(), list.clone(), each.clone());
        let scan = move || match variant {
            Variant::Chunks => Scan::along(1).chunks(count),
            _ => Scan::along(1)
                .reverse(variant == Variant::Reverse)
                .exclusive(variant == Variant::Exclusive),
        };
        let burns =
            move |x: Tensor<3, K>, scan: fn(Tensor<3, K>, usize) -> Tensor<3, K>| match variant {
                Variant::Reverse => scan(x.flip([1]), 1).flip([1]),
                Variant::Chunks => scan(x.reshape([outer * len / count, count, inner]), 1),
                // Burn has no exclusive scan, and is spared the shift.
                _ => scan(x, 1),
            };
        [
            Side::new(KEPT, inputs.clone(), move |(x, values, list, each)| match function {
                Cumsum => cumsum(x, scan()),
                Cumprod => cumprod(x, scan()),
                Cummax => cummax(x, scan()),
                Cummin => cummin(x, scan()),
                IndexSelect => index_select(x, 1, list),
                Gather => gather(x, 1, each),
                IndexAdd => index_add(x, 1, list, values),
                ScatterAdd => scatter_add(x, 1, each, values),
            }),
            Side::new("Burn", inputs, move |(x, values, list, each)| match function {
                Cumsum => burns(x, Tensor::cumsum),
                Cumprod => burns(x, Tensor::cumprod),
                Cummax => burns(x, Tensor::cummax),
                Cummin => burns(x, Tensor::cummin),
                IndexSelect => x.select(1, list),
                Gather => x.gather(1, each),
                IndexAdd => x.select_assign(1, list, values, Add),
                ScatterAdd => x.scatter(1, each, values, Add),
            }),
        ]
    }

    /// Those that the call writes.
    fn elements(&self) -> usize {
        let [outer, len, inner] = self.shape;
        let reads = matches!(self.function, Function::IndexSelect | Function::Gather);
        outer * inner * if reads { self.count } else { len }
    }
}

impl Function {
    fn scans(self) -> bool {
        matches!(self, Self::Cumsum | Self::Cumprod | Self::Cummax | Self::Cummin)
    }
}

/// The worst calls, and then the geometric means of all that are ranked.
pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let speed = |row: &Row| row.figures[1].1 / row.figures[0].1;
    let (mut ranked, mut small) = (Vec::new(), Vec::new());
    for case in (0..CALLS).map(Case::new).filter(|case| bench.device.supports_dtype(case.dtype)) {
        let sides = case.sides(bench);
        let time = |side: &Side| Ok((side.name.into(), bench.time(side)?));
        let figures = sides.iter().map(time).collect::<Result<_>>()?;
        let row = Row { workload: case.name(), figures };
        match (case.elements() < LEAST_RANKED, speed(&row) < BEHIND) {
            (true, _) => small.push(row),
            // The worst of so many timings are often noise, so these are taken again in turns.
            (false, true) => ranked.push(bench.compare(case.name(), &sides, None)?),
            (false, false) => ranked.push(row),
        }
    }
    let means = [(&ranked, "at least"), (&small, "under")].map(|(rows, size)| {
        let behind = rows.iter().filter(|row| speed(row) < BEHIND).count();
        let mean = |side: usize| {
            let logarithms = rows.iter().map(|row| row.figures[side].1.ln());
            (rows[0].figures[side].0.clone(), (logarithms.sum::<f64>() / rows.len() as f64).exp())
        };
        let workload = format!(
            "geometric mean of {} calls of {size} {LEAST_RANKED} elements, {behind} of them under {BEHIND}×",
            rows.len()
        );
        Row { workload, figures: vec![mean(0), mean(1)] }
    });
    ranked.sort_by(|left, right| speed(left).total_cmp(&speed(right)));
    ranked.truncate(SHOWN);
    ranked.extend(means);
    Ok(ranked)
}

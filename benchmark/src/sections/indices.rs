//! The tables and indices that the sections on indexing share.

use burn::tensor::{Int, Tensor, TensorData};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::bench::Bench;

/// Turns a draw from `[0, 1)` into one of so many rows.
type Skew = fn(f64, f64) -> f64;
pub const UNIFORM: Skew = |draw, rows| draw * rows;
pub const ZIPF: Skew = |draw, rows| rows.powf(draw) - 1.;
const SAME: Skew = |_, _| 0.;

pub fn draw(count: usize, rows: usize, skew: Skew) -> Vec<i32> {
    let random = StdRng::seed_from_u64(0).random_iter::<f64>();
    random.take(count).map(|draw| skew(draw, rows as f64) as i32).collect()
}

pub fn workloads(bench: &Bench) -> [(&'static str, [usize; 3], Vec<i32>); 5] {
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

pub fn on_device<const D: usize>(
    bench: &Bench,
    indices: &[i32],
    shape: [usize; D],
) -> Tensor<D, Int> {
    Tensor::from_data(TensorData::new(indices.to_vec(), shape), &bench.device)
}

/// As contextual position encoding has them: many indices into each short row.
pub fn short_rows(bench: &Bench) -> ([usize; 3], Vec<i32>) {
    let (lanes, len) = (bench.scaled(4096), 64);
    ([lanes, len, 1], draw(lanes * 512, len, UNIFORM))
}

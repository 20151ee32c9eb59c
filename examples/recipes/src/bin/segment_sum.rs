//! Mamba-2's segment sum (arXiv 2405.21060): the log of the decay from each step to each later one.

use burn::prelude::*;
use burn_scan::cumsum;

/// `[batch, len]` to `[batch, len, len]`: at `[i, j]`, the sum of `x[j + 1..=i]`, or `-inf` if `j > i`.
///
/// A difference of two running sums would lose the small terms that follow a large one, and give
/// NaN after `-inf`. Here each column has a running sum of its own.
fn segment_sum(x: Tensor<2>) -> Tensor<3> {
    let ([batch, len], device) = (x.dims(), x.device());
    let above = |diagonal: i64| Tensor::<3, Bool>::tril_mask([batch, len, len], diagonal, &device);
    let terms = x.unsqueeze_dim::<3>(2).expand([batch, len, len]).mask_fill(above(-1), 0.);
    cumsum(terms, 1).mask_fill(above(0), f32::NEG_INFINITY)
}

fn main() {
    let log_decays = Tensor::from_floats([[0.9, 0.5, 0.1, 0.5]], &Device::flex()).log();
    println!("{}", segment_sum(log_decays).exp());
}

#[test]
fn matches_a_sum_for_each_pair() {
    let rows = [[-0.5, -1e8, -0.25, -0.125, -1.], [-1., -2., f32::NEG_INFINITY, -3., -4.]];
    let sums = segment_sum(Tensor::from_floats(rows, &Device::flex()));
    let mut expected = Vec::new();
    for (row, i) in rows.iter().flat_map(|row| (0..5).map(move |i| (row, i))) {
        let sum = |j: usize| if j > i { f32::NEG_INFINITY } else { row[j + 1..=i].iter().sum() };
        expected.extend((0..5).map(sum));
    }
    assert_eq!(Vec::from_iter(sums.into_data().iter::<f32>()), expected);
}

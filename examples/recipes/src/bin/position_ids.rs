//! Position ids for sequences that are packed end to end.

use burn::prelude::*;
use burn_scan::{Scan, cumsum};

/// For one packed row, from its `cu_seqlens`.
fn from_offsets(offsets: Tensor<1, Int>, tokens: usize) -> Tensor<1, Int> {
    let ones = Tensor::ones([tokens], &offsets.device());
    cumsum(ones, Scan::along(0).offsets(offsets).exclusive(true))
}

/// For a batch in which each sequence begins with a `start` token.
fn from_start_tokens(tokens: Tensor<2, Int>, start: i64) -> Tensor<2, Int> {
    cumsum(tokens.ones_like(), Scan::along(1).restarts(tokens.equal_elem(start)).exclusive(true))
}

fn main() {
    let device = Device::flex();
    println!("{}", from_offsets(Tensor::from_ints([0, 3, 3, 8], &device), 8));
    println!(
        "{}",
        from_start_tokens(Tensor::from_ints([[1, 7, 7, 1, 7], [1, 1, 9, 9, 9]], &device), 1)
    );
}

#[test]
fn matches_counting_each_sequence() {
    let (device, offsets) = (Device::flex(), [0, 3, 3, 4, 40, 300]);
    let expected: Vec<i32> = offsets.windows(2).flat_map(|ends| 0..ends[1] - ends[0]).collect();
    let positions = from_offsets(Tensor::from_ints(offsets, &device), 300);
    assert_eq!(Vec::from_iter(positions.to_data().iter::<i32>()), expected);
    // As tokens, positions begin each sequence with a 0.
    let again = from_start_tokens(positions.unsqueeze(), 0);
    assert_eq!(Vec::from_iter(again.into_data().iter::<i32>()), expected);
}

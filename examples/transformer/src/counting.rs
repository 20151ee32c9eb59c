//! The counting task: how many increments have there been since the last reset?
//!
//! No-ops push the reset further back in tokens, but not in increments, so a model that measures
//! distance in tokens fails when they become more common.

use burn::prelude::*;
use burn_scan::select;
use rand::{RngExt, rngs::StdRng};

use crate::attention::CopeAttentionConfig;
use crate::model::{Batch, Example, Transformer, TransformerConfig};

const RESET: u8 = 0;
const INCREMENT: u8 = 1;
const NO_OP: u8 = 2;
const HIGHEST_COUNT: u8 = 5;
const TOKENS: usize = 32;

/// No-ops drawn for each reset and 7 increments.
pub const TRAINING_NO_OPS: u32 = 12;
pub const HELD_OUT_NO_OPS: u32 = 24;

pub const BATCH: usize = 32;
pub const STEPS: usize = 1500;

pub fn config(contextual: bool) -> TransformerConfig {
    let attention = CopeAttentionConfig::new(32, 2, TOKENS).with_contextual(contextual);
    TransformerConfig::new(3, usize::from(HIGHEST_COUNT) + 1, 1, attention)
}

pub fn examples(count: usize, no_ops: u32, random: &mut StdRng) -> Vec<Example> {
    (0..count).map(|_| example(no_ops, random)).collect()
}

fn example(no_ops: u32, random: &mut StdRng) -> Example {
    let (mut tokens, mut targets, mut count) = (vec![RESET], vec![0], 0);
    while tokens.len() < TOKENS {
        let token;
        (token, count) = match random.random_range(0..8 + no_ops) {
            0 => (RESET, 0),
            1..8 if count < HIGHEST_COUNT => (INCREMENT, count + 1),
            _ => (NO_OP, count),
        };
        tokens.push(token);
        targets.push(count);
    }
    Example { tokens, targets }
}

/// The percentage of held-out sequences whose final count the model gets wrong.
pub fn held_out_error(model: &Transformer, random: &mut StdRng, device: &Device) -> f64 {
    const SEQUENCES: usize = 2048;
    let wrong = |examples: &[Example]| {
        let Batch { tokens, targets } = Batch::new(examples, device);
        let guesses: Tensor<1, Int> = model.predict(tokens).argmax(1).flatten(0, 1);
        guesses.not_equal(select(targets, 1, -1)).int().sum().into_scalar::<i32>()
    };
    let held_out = examples(SEQUENCES, HELD_OUT_NO_OPS, random);
    100. * f64::from(held_out.chunks(128).map(wrong).sum::<i32>()) / SEQUENCES as f64
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_target_is_the_increments_since_the_last_reset() {
        for Example { tokens, targets } in
            examples(50, TRAINING_NO_OPS, &mut StdRng::seed_from_u64(0))
        {
            assert_eq!((tokens.len(), tokens[0]), (TOKENS, RESET));
            for (end, &target) in targets.iter().enumerate() {
                let since_reset = tokens[..=end].iter().rev().take_while(|&&token| token != RESET);
                assert_eq!(
                    since_reset.filter(|&&token| token == INCREMENT).count(),
                    usize::from(target)
                );
                assert!(target <= HIGHEST_COUNT);
            }
        }
    }
}

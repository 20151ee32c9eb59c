//! A byte-level language model of one file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::prelude::*;
use burn::tensor::activation::softmax;
use rand::distr::weighted::WeightedIndex;
use rand::{RngExt, rngs::StdRng};

use crate::attention::CopeAttentionConfig;
use crate::model::{Batch, Example, TransformerConfig, token_loss};

pub const CONTEXT: usize = 64;
/// A context and the byte after it.
const WINDOW: usize = CONTEXT + 1;
/// One piece of the file in this many is held out.
const HELD_OUT_ONE_IN: usize = 10;
pub const BATCH: usize = 16;

pub fn config(contextual: bool) -> TransformerConfig {
    TransformerConfig::new(
        256,
        256,
        2,
        CopeAttentionConfig::new(48, 2, 32).with_contextual(contextual),
    )
}

#[derive(Debug)]
pub struct Corpus {
    training: Vec<u8>,
    held_out: Vec<Example>,
    /// Of the whole file's byte frequencies, in bits.
    entropy: f64,
}

impl Corpus {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
        let least = HELD_OUT_ONE_IN * WINDOW;
        ensure!(
            bytes.len() >= least,
            "{path:?} is too short: it has {} bytes, and training needs {least}",
            bytes.len()
        );

        // Pieces from all through the file, since its end may be unlike the rest.
        let piece = (bytes.len() / (20 * least)).max(1) * WINDOW;
        let (mut training, mut windows) = (Vec::new(), Vec::new());
        for (number, piece) in bytes.chunks(piece).enumerate() {
            match number % HELD_OUT_ONE_IN == HELD_OUT_ONE_IN / 2 {
                true => windows.extend(piece.chunks_exact(WINDOW)),
                false => training.extend(piece),
            }
        }
        // A sample is enough of a large file.
        let spacing = windows.len().div_ceil(2048);
        let held_out = windows.into_iter().step_by(spacing).map(example).collect();
        Ok(Self { training, held_out, entropy: entropy(&bytes) })
    }

    /// About 12 passes over the text: many more, and the model learns a small file by heart.
    pub fn steps(&self) -> usize {
        (12 * self.training.len() / (BATCH * CONTEXT)).clamp(10, 1500)
    }

    pub fn examples(&self, count: usize, random: &mut StdRng) -> Vec<Example> {
        let mut window =
            || &self.training[random.random_range(0..=self.training.len() - WINDOW)..][..WINDOW];
        (0..count).map(|_| example(window())).collect()
    }

    /// Prints a sample, and how well the model predicts. `forward` gives the logits after each token,
    /// and `predict` those after all the bytes so far.
    pub fn report(
        &self,
        forward: impl Fn(Tensor<2, Int>) -> Tensor<3>,
        predict: impl FnMut(&[u8]) -> Tensor<2>,
        random: &mut StdRng,
        device: &Device,
    ) -> Result<()> {
        println!("sample:\n{}\n", self.sample(predict, random)?);
        println!("byte-frequency entropy: {:.3}", self.entropy);
        println!("held-out bits per byte: {:.3}", self.held_out_bits_per_byte(forward, device));
        Ok(())
    }

    fn held_out_bits_per_byte(
        &self,
        forward: impl Fn(Tensor<2, Int>) -> Tensor<3>,
        device: &Device,
    ) -> f64 {
        let nats = |examples: &[Example]| {
            let Batch { tokens, targets } = Batch::new(examples, device);
            token_loss(forward(tokens), targets).into_scalar::<f64>() * examples.len() as f64
        };
        let total: f64 = self.held_out.chunks(64).map(nats).sum();
        total / self.held_out.len() as f64 / std::f64::consts::LN_2
    }

    /// Continues a held-out passage.
    fn sample(
        &self,
        mut predict: impl FnMut(&[u8]) -> Tensor<2>,
        random: &mut StdRng,
    ) -> Result<String> {
        const TEMPERATURE: f32 = 0.7;
        let mut bytes = self.held_out[0].tokens.clone();
        for _ in 0..300 {
            let odds = softmax(predict(&bytes) / TEMPERATURE, 1).into_data();
            let next = WeightedIndex::new(odds.iter::<f32>()).context("training diverged")?;
            bytes.push(random.sample(next) as u8);
        }
        // A terminal would obey control characters.
        let unprintable = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\t');
        Ok(String::from_utf8_lossy(&bytes[CONTEXT..]).replace(unprintable, ""))
    }
}

fn example(window: &[u8]) -> Example {
    Example { tokens: window[..CONTEXT].to_vec(), targets: window[1..].to_vec() }
}

fn entropy(bytes: &[u8]) -> f64 {
    let mut counts = [0_usize; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let shares =
        counts.iter().filter(|&&count| count > 0).map(|&count| count as f64 / bytes.len() as f64);
    shares.map(|share| share * share.recip().log2()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn corpus_of(bytes: &[u8]) -> Result<Corpus> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        Corpus::read(file.path())
    }

    #[test]
    fn a_missing_or_short_file_says_so() {
        let missing = Corpus::read(Path::new("no such file")).expect_err("it is missing");
        assert_eq!(missing.to_string(), "cannot read \"no such file\"");
        let short = corpus_of(&[b'a'; 649]).expect_err("it is short").to_string();
        assert!(short.ends_with("is too short: it has 649 bytes, and training needs 650"));
    }

    #[test]
    fn any_bytes_are_split_without_overlap() -> Result<()> {
        let numbered: Vec<u8> = (246..=255).flat_map(|piece| [piece; WINDOW]).collect();
        let corpus = corpus_of(&numbered)?;
        assert_eq!((corpus.training.len(), corpus.held_out.len()), (9 * WINDOW, 1));
        assert!(!corpus.training.contains(&corpus.held_out[0].tokens[0]));
        assert!((corpus.entropy - 10f64.log2()).abs() < 1e-12);
        Ok(())
    }
}

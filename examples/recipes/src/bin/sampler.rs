//! A sampler with temperature, top-k, top-p and min-p, which never reads a tensor back.

use burn::prelude::*;
use burn::tensor::{DType, Distribution};
use burn_scan::{Order, Scan, Side, cumsum, gather, searchsorted, topk};

/// The filters apply in this order, and the most likely token always passes them.
pub struct Sampler {
    /// Divides the logits. Zero always gives the most likely token.
    pub temperature: f32,
    /// Keeps this many of the most likely tokens.
    pub top_k: usize,
    /// Keeps the fewest of those whose probabilities add up to this share.
    pub top_p: f32,
    /// Keeps the tokens that are at least this share as likely as the most likely one.
    pub min_p: f32,
}

impl Sampler {
    /// `[batch, vocabulary]` logits, and `[batch, samples]` draws from `[0, 1]`, to as many tokens.
    ///
    /// A token whose logit is `-inf` is never drawn. Each row needs at least one finite logit.
    pub fn sample(&self, logits: Tensor<2>, draws: Tensor<2>) -> Tensor<2, Int> {
        let k = if self.temperature > 0. { self.top_k.clamp(1, logits.dims()[1]) } else { 1 };
        let (logits, tokens) = topk(logits, k, 1, Order::Descending);
        // In a half type, small probabilities would vanish.
        let logits = logits.cast(DType::F32);
        let gaps = logits.clone() - logits.slice(s![.., 0]);
        let odds = (gaps / self.temperature.max(f32::MIN_POSITIVE)).exp();

        let ahead = cumsum(odds.clone(), Scan::along(1).exclusive(true));
        let is_past_p =
            (ahead / odds.clone().sum_dim(1)).greater_equal_elem(self.top_p.max(f32::MIN_POSITIVE));
        let is_unlikely = odds.clone().lower_elem(self.min_p.min(1.));
        // These sums never fall, and a zero never moves them, so a token that was dropped is never drawn.
        let sums = cumsum(odds.mask_fill(is_past_p.bool_or(is_unlikely), 0.), 1);

        let total = sums.clone().slice(s![.., -1]);
        // A draw that rounds up to the total belongs to the last token that has any weight.
        let last = searchsorted(sums.clone(), total.clone(), Side::Left);
        let ranks = searchsorted(sums, draws.cast(DType::F32) * total, Side::Right);
        gather(tokens, 1, ranks.clone().min_pair(last.expand(ranks.shape())))
    }
}

fn main() {
    let device = Device::flex();
    let logits = Tensor::from_floats([[2., -1., 1.5, f32::NEG_INFINITY, 1.]], &device);
    let sampler = Sampler { temperature: 0.8, top_k: 4, top_p: 0.95, min_p: 0.05 };
    println!("{}", sampler.sample(logits, Tensor::random([1, 20], Distribution::Default, &device)));
}

#[test]
fn matches_the_definition_on_the_host() {
    let (device, vocabulary) = (Device::flex(), 50);
    device.seed(0);
    let logits = Tensor::<2>::random([100, vocabulary], Distribution::Normal(0., 2.), &device);
    let draws = Tensor::<2>::random([100, 1], Distribution::Default, &device);
    let settings = [
        (1., 99, 1., 0.),
        (0.5, 7, 1., 0.),
        (2., 20, 0.6, 0.),
        (1., 50, 0.9, 0.2),
        (1., 50, 0., 0.),
    ];
    for ((temperature, top_k, top_p, min_p), dtype) in
        settings.into_iter().zip([DType::F32, DType::BF16].into_iter().cycle())
    {
        let (sampler, logits) =
            (Sampler { temperature, top_k, top_p, min_p }, logits.clone().cast(dtype));
        let naive = |(logits, draw): (&[f64], f64)| {
            let mut kept = Vec::from_iter(
                (0_i64..).zip(logits.iter().map(|x| (x / f64::from(temperature)).exp())),
            );
            kept.sort_by(|left, right| right.1.total_cmp(&left.1));
            kept.truncate(top_k);
            let total = |tokens: &[(i64, f64)]| tokens.iter().map(|token| token.1).sum::<f64>();
            let enough = (1..kept.len())
                .find(|&count| total(&kept[..count]) >= f64::from(top_p) * total(&kept));
            let floor = f64::from(min_p) * kept[0].1;
            kept.truncate(enough.unwrap_or(kept.len()));
            kept.retain(|token| token.1 >= floor);
            (0..kept.len())
                .find(|&rank| total(&kept[..=rank]) > draw * total(&kept))
                .map(|rank| kept[rank].0)
        };
        let all = Vec::from_iter(logits.to_data().iter::<f64>());
        let expected =
            Vec::from_iter(all.chunks(vocabulary).zip(draws.to_data().iter()).filter_map(naive));
        let tokens = sampler.sample(logits, draws.clone());
        assert_eq!(Vec::from_iter(tokens.into_data().iter::<i64>()), expected);
    }
}

#[test]
fn no_draw_gives_a_masked_token() {
    let (device, masked) = (Device::flex(), f32::NEG_INFINITY);
    let (logits, draws) = (
        Tensor::from_floats([[masked, 1., 2., masked]], &device),
        Tensor::from_floats([[0., 1.]], &device),
    );
    for (temperature, expected) in [(1., [2, 1]), (1e6, [2, 1]), (0., [2, 2])] {
        let tokens = Sampler { temperature, top_k: 4, top_p: 1., min_p: 0. }
            .sample(logits.clone(), draws.clone());
        assert_eq!(Vec::from_iter(tokens.into_data().iter::<i64>()), expected);
    }
}

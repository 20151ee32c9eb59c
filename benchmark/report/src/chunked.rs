//! Linear attention as it would be written without this crate.

use burn::tensor::Tensor;

pub const CHUNK: usize = 64;

/// The gated delta rule in Burn's own operators, by chunks of tokens. The length must be a multiple of the
/// chunk, and `q` must have a head for each value head.
pub fn chunked_delta_rule(
    inputs: [Tensor<4>; 3],
    log_decay: Tensor<3>,
    beta: Tensor<3>,
) -> Tensor<4> {
    let ([batch, len, heads, keys], values, device) =
        (inputs[0].dims(), inputs[2].dims()[3], beta.device());
    let by_chunk = |x: Tensor<4>| {
        x.swap_dims(1, 2).reshape([
            (batch * heads) as isize,
            (len / CHUNK) as isize,
            CHUNK as isize,
            -1,
        ])
    };
    let [q, k, v] = inputs.map(by_chunk);
    let [sums, beta] = [log_decay, beta].map(|x| by_chunk(x.unsqueeze_dim(3)));
    let (q, sums) = (q / (keys as f64).sqrt(), sums.cumsum(2));
    let decays = (sums.clone() - sums.clone().transpose()).tril(0).exp().tril(0);

    // The updates solve a triangular system, whose inverse is a short product because its powers vanish.
    let mut power =
        -((k.clone() * beta.clone()).matmul(k.clone().transpose()) * decays.clone()).tril(-1);
    let mut inverse = power.clone() + Tensor::<2>::eye(CHUNK, &device).unsqueeze();
    for _ in 1..CHUNK.ilog2() {
        power = power.clone().matmul(power);
        inverse = inverse.clone() + inverse.matmul(power.clone());
    }
    let ends = sums.clone().narrow(2, CHUNK - 1, 1);
    let parts = [
        inverse.clone().matmul(v * beta.clone()),
        inverse.matmul(k.clone() * (beta * sums.clone().exp())),
        q.clone().matmul(k.clone().transpose()) * decays,
        q * sums.clone().exp(),
        (k * (ends.clone() - sums).exp()).transpose(),
        ends.exp(),
    ];

    let mut state = Tensor::zeros([batch * heads, 1, keys, values], &device);
    let outputs = (0..len / CHUNK).map(|chunk| {
        let [updates, erasers, scores, q, k, decay] =
            parts.each_ref().map(|part| part.clone().narrow(1, chunk, 1));
        let updates = updates - erasers.matmul(state.clone());
        let o = q.matmul(state.clone()) + scores.matmul(updates.clone());
        state = state.clone() * decay + k.matmul(updates);
        o
    });
    Tensor::cat(outputs.collect(), 1).reshape([batch, heads, len, values]).swap_dims(1, 2)
}

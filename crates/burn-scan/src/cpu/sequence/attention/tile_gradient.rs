//! Takes the gradient of the state back through one [tile](super::tile).
//!
//! Each term adds to the gradient of just the gates that it passes. The usual shorter form takes a difference
//! of two running sums instead, which cancels under strong gates.

use bytemuck::Zeroable;

use super::matrix::Matrix;
use super::operands::{Operands, TILE};
use super::tile::Tile;
use crate::cpu::memory::scratch;
use crate::cpu::simd::block::Block;

/// Each field is the gradient of the field of [`Tile`] that has its name, unless it says otherwise.
pub(super) struct TileGradient<V: Block> {
    pub queries: Matrix<V>,
    pub keys: Matrix<V>,
    /// Of the gates' logarithms.
    pub gates: Matrix<V>,
    pub betas: [V::Element; TILE],
    /// The caller loads the rows of the queries, which are the gradient of the output.
    pub seen: Matrix<V>,
    /// Ends as the gradient of `v`.
    pub updates: Matrix<V>,
    probes: Matrix<V>,
    decays: Vec<V::Element>,
    carried: Matrix<V>,
    overlaps: Matrix<V>,
    /// These two are scratch, with a column for each probe.
    by_value: Matrix<V>,
    by_key: Matrix<V>,
}

impl<V: Block> TileGradient<V> {
    pub fn new(like: V, operands: &Operands<V::Element>) -> Self {
        let (keys, values) = (operands.sizes.keys, operands.sizes.values);
        let matrix = |rows: usize, columns: usize| Matrix::zeros(like, rows, columns);
        Self {
            queries: matrix(TILE, keys),
            keys: matrix(TILE, keys),
            gates: matrix(TILE, keys),
            betas: [V::Element::zeroed(); TILE],
            seen: matrix(2 * TILE, values),
            updates: matrix(TILE, values),
            probes: matrix(2 * TILE, keys),
            decays: scratch::zeroed(keys.next_multiple_of(V::LEN)),
            carried: matrix(TILE, keys),
            overlaps: matrix(2 * TILE, TILE),
            by_value: matrix(values, 2 * TILE),
            by_key: matrix(keys, 2 * TILE),
        }
    }

    /// `tile` has been read from `state`. `grad_state` is the gradient of the state after the tile, and
    /// becomes that of `state`.
    pub fn find(&mut self, tile: &Tile<V>, state: &Matrix<V>, grad_state: &mut Matrix<V>) {
        let (len, probes) = (tile.len, tile.first_query + tile.len);
        let (keys, values) = (self.decays.len(), state.panels * V::LEN);
        self.updates.set_product(&tile.carried, grad_state, [len, values]);
        self.through_updates(tile, state, grad_state);

        self.by_value.set_transpose(&self.seen, [probes, values]);
        self.by_key.set_product(state, &self.by_value, [keys, probes]);
        self.probes.set_transpose(&self.by_key, [keys, probes]);

        self.by_value.set_transpose(&tile.updates, [len, values]);
        self.overlaps.set_product(&self.seen, &self.by_value, [probes, len]);
        self.by_key.set_product(grad_state, &self.by_value, [keys, len]);
        self.carried.set_transpose(&self.by_key, [keys, len]);

        grad_state.decay_and_add(&tile.decays, &tile.probes, &self.seen, probes);
        self.through_gates(tile);
    }

    /// Solves for the gradients of the updates, from the last token to the first.
    fn through_updates(&mut self, tile: &Tile<V>, state: &Matrix<V>, grad_state: &Matrix<V>) {
        let (like, zero, first_query) = (tile.like, tile.like.constant(0.), tile.first_query);
        like.vectorize(
            #[inline(always)]
            || {
                for s in (0..tile.len).rev() {
                    let mut grad_beta = zero;
                    for panel in 0..state.panels {
                        let (mut by_queries, mut by_keys) = (self.updates.get(s, panel), zero);
                        for probe in first_query + s..first_query + tile.len {
                            by_queries = like
                                .splat(tile.overlaps[probe][s])
                                .mul_add(self.seen.get(probe, panel), by_queries);
                        }
                        for probe in s + 1..first_query {
                            by_keys = like
                                .splat(tile.overlaps[probe][s])
                                .mul_add(self.seen.get(probe, panel), by_keys);
                        }
                        let mut gradient = by_queries.plus(by_keys);
                        if tile.has_beta() {
                            grad_beta = gradient.mul_add(tile.seen.get(s, panel), grad_beta);
                            gradient = gradient.times(like.splat(tile.betas[s]));
                            self.seen.set(s, panel, zero.minus(gradient));
                        }
                        self.updates.set(s, panel, gradient);
                    }
                    self.betas[s] = grad_beta.sum();
                }
                for (key, decay) in self.decays.iter_mut().enumerate() {
                    let mut sum = zero;
                    for panel in 0..state.panels {
                        sum = state.get(key, panel).mul_add(grad_state.get(key, panel), sum);
                    }
                    *decay = sum.sum();
                }
            },
        );
    }

    /// Finds the running products again, a panel of keys at a time, and walks back through them.
    fn through_gates(&mut self, tile: &Tile<V>) {
        let (like, zero, first_query) = (tile.like, tile.like.constant(0.), tile.first_query);
        let mut overlaps = [[V::Element::zeroed(); TILE]; 2 * TILE + 1];
        for (probe, row) in overlaps.iter_mut().enumerate().take(first_query + tile.len) {
            self.overlaps.copy_row(probe, row);
        }
        like.vectorize(
            #[inline(always)]
            || {
                let (mut decays, mut carried) = ([zero; TILE], [[zero; TILE]; TILE]);
                for panel in 0..self.keys.panels {
                    let (mut decay, mut grad_carried) = (like.constant(1.), [zero; TILE]);
                    for t in 0..tile.len.min(TILE) {
                        let gate = tile.gates.get(t, panel);
                        decay = decay.times(gate);
                        (decays[t], carried[t][t]) = (decay, tile.keys.get(t, panel));
                        if let [.., before, now] = &mut carried[..=t] {
                            for (now, before) in now.iter_mut().zip(&before[..t]) {
                                *now = before.times(gate);
                            }
                        }
                        grad_carried[t] = self.carried.get(t, panel);
                    }

                    let mut grad_decay = like.load(&self.decays[panel * V::LEN..]);
                    for t in (0..tile.len.min(TILE)).rev() {
                        let [query, key, gate] = [
                            tile.queries.get(t, panel),
                            tile.keys.get(t, panel),
                            tile.gates.get(t, panel),
                        ];
                        let of_query = self.probes.get(first_query + t, panel);
                        // Without `beta` no key is a probe. The last row of `overlaps` stays zero.
                        let (of_key, key_row) = if tile.has_beta() {
                            (self.probes.get(t, panel), t)
                        } else {
                            (zero, 2 * TILE)
                        };
                        let (query_overlaps, key_overlaps) =
                            (&overlaps[first_query + t], &overlaps[key_row]);
                        grad_decay = of_query.mul_add(query, of_key.mul_add(key, grad_decay));

                        let own = like.splat(query_overlaps[t]);
                        let mut grad_query = own.mul_add(key, of_query.times(decays[t]));
                        let mut grad_key =
                            own.mul_add(query, of_key.mul_add(decays[t], grad_carried[t]));
                        let mut grad_gate = grad_decay.times(decays[t]);
                        for s in 0..t {
                            let (by_query, by_key) =
                                (like.splat(query_overlaps[s]), like.splat(key_overlaps[s]));
                            let gradient =
                                by_query.mul_add(query, by_key.mul_add(key, grad_carried[s]));
                            grad_query = by_query.mul_add(carried[t][s], grad_query);
                            grad_key = by_key.mul_add(carried[t][s], grad_key);
                            grad_gate = gradient.mul_add(carried[t][s], grad_gate);
                            grad_carried[s] = gradient.times(gate);
                        }
                        grad_decay = grad_decay.times(gate);
                        self.queries.set(t, panel, grad_query);
                        self.keys.set(t, panel, grad_key);
                        self.gates.set(t, panel, grad_gate);
                    }
                }
            },
        );
    }
}

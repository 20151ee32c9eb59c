//! Takes a state through one tile of tokens, by products of small matrices.
//!
//! Within a tile, the state after token `t` is `P[t] * S + Σ C[t][s] u[s]ᵀ` over the tokens `s` up to `t`.
//! `S` is the state before the tile, `P[t]` is the product of the gates so far, and `C[t][s]` is key `s`
//! times the gates that came after it. Both are running products, so no gate is ever divided by. The
//! state alone decays by `exp` of the summed logarithms, or the rounding of slow gates would add up along a sequence.
//!
//! The vectors that read the state are called *probes*: each key under the delta rule, and then each query.

use std::ops::Range;

use bytemuck::Zeroable;

use super::matrix::Matrix;
use super::operands::{Operands, TILE, Walk};
use crate::algebra::Value;
use crate::cpu::memory::scratch;
use crate::cpu::simd::block::Block;

pub(super) struct Tile<V: Block> {
    pub like: V,
    pub len: usize,
    key_count: usize,
    /// The place of the first query among the probes: `len` under the delta rule, and otherwise 0.
    pub first_query: usize,
    /// The queries include the scale.
    pub queries: Matrix<V>,
    pub keys: Matrix<V>,
    pub gates: Matrix<V>,
    /// Whether any gate of the first token is zero.
    is_closed: bool,
    pub betas: [V::Element; TILE],
    /// Each probe times `P[t]`.
    pub probes: Matrix<V>,
    /// `P[t]` and `C[t][s]` at the last token.
    pub decays: Vec<V::Element>,
    pub carried: Matrix<V>,
    /// For each probe, its product with `C[t][s]` for each earlier `s`. A query has its own token's too.
    pub overlaps: [[V::Element; TILE]; 2 * TILE],
    /// What each probe reads. That of a key becomes `v - Dᵀk`, and that of a query the output.
    pub seen: Matrix<V>,
    /// `v`, and then `u`.
    pub updates: Matrix<V>,
    /// Room for one row of any tensor.
    pub row: Vec<V::Element>,
}

impl<V: Block> Tile<V> {
    pub fn new(like: V, operands: &Operands<V::Element>) -> Self {
        let (keys, values) = (operands.sizes.keys, operands.sizes.values);
        let zero = V::Element::zeroed();
        Self {
            like,
            len: 0,
            key_count: keys,
            first_query: 0,
            queries: Matrix::zeros(like, TILE, keys),
            keys: Matrix::zeros(like, TILE, keys),
            gates: Matrix::zeros(like, TILE, keys),
            is_closed: false,
            betas: [zero; TILE],
            probes: Matrix::zeros(like, 2 * TILE, keys),
            decays: scratch::zeroed(keys.next_multiple_of(V::LEN)),
            carried: Matrix::zeros(like, TILE, keys),
            overlaps: [[zero; TILE]; 2 * TILE],
            seen: Matrix::zeros(like, 2 * TILE, values),
            updates: Matrix::zeros(like, TILE, values),
            row: scratch::zeroed(keys.max(values).next_multiple_of(V::LEN)),
        }
    }

    pub fn has_beta(&self) -> bool {
        self.first_query > 0
    }

    /// Loads the tokens, and finds all that does not depend on the state.
    pub fn load(&mut self, walk: &Walk<V::Element>, tokens: Range<usize>, with_queries: bool) {
        let (like, operands, sizes) = (self.like, walk.operands, walk.operands.sizes);
        self.len = tokens.len();
        self.first_query = if operands.beta.is_some() { self.len } else { 0 };
        like.vectorize(
            #[inline(always)]
            || {
                for (place, token) in tokens.enumerate() {
                    let row = &mut self.row;
                    let (of_head, of_value_head) = walk.rows(token);
                    self.keys.set_row(place, operands.k.row(of_head, &mut row[..sizes.keys]));
                    self.updates
                        .set_row(place, operands.v.row(of_value_head, &mut row[..sizes.values]));
                    if with_queries {
                        self.queries
                            .set_row(place, operands.q.row(of_head, &mut row[..sizes.keys]));
                    }
                    if let Some(beta) = &operands.beta {
                        self.betas[place] = beta.row(of_value_head, &mut row[..1])[0];
                    }
                    let mut shared = Some((like.constant(0.), like.constant(1.)));
                    if let Some(log_decay) = &operands.log_decay {
                        shared = match log_decay.row(of_value_head, &mut row[..sizes.gates]) {
                            &[log_decay] => {
                                Some((like.splat(log_decay), like.splat(log_decay).exponential()))
                            }
                            of_keys => {
                                self.gates.set_row(place, of_keys);
                                None
                            }
                        };
                    }
                    for (panel, total) in self.decays.chunks_exact_mut(V::LEN).enumerate() {
                        let (logarithm, gate) = match shared {
                            Some(shared) => shared,
                            None => (
                                self.gates.get(place, panel),
                                self.gates.get(place, panel).exponential(),
                            ),
                        };
                        // `multiply_gates` turns this sum into the decay.
                        if place == 0 { logarithm } else { like.load(total).plus(logarithm) }
                            .store(total);
                        self.gates.set(place, panel, gate);
                        let scaled =
                            self.queries.get(place, panel).times(like.splat(operands.scale));
                        self.queries.set(
                            place,
                            panel,
                            if with_queries { scaled } else { like.constant(0.) },
                        );
                    }
                }
                self.multiply_gates();
                if self.has_beta() {
                    self.find_overlaps::<false>();
                }
                if with_queries {
                    self.find_overlaps::<true>();
                }
            },
        );
    }

    #[inline(always)]
    fn multiply_gates(&mut self) {
        self.is_closed = false;
        for panel in 0..self.keys.panels {
            let (mut since_start, mut until_end) = (self.like.constant(1.), self.like.constant(1.));
            for (t, s) in (0..self.len).zip((0..self.len).rev()) {
                since_start = flushed(since_start.times(self.gates.get(t, panel)));
                if self.has_beta() {
                    self.probes.set(t, panel, flushed(since_start.times(self.keys.get(t, panel))));
                }
                let query = flushed(since_start.times(self.queries.get(t, panel)));
                self.probes.set(self.first_query + t, panel, query);
                self.carried.set(s, panel, flushed(until_end.times(self.keys.get(s, panel))));
                until_end = flushed(until_end.times(self.gates.get(s, panel)));
            }
            let decays = &mut self.decays[panel * V::LEN..];
            self.like.load(decays).exponential().store(decays);
            self.is_closed |= V::any(self.gates.get(0, panel).is_zero());
        }
    }

    /// Takes each probe back through the gates before it, and past the earlier keys.
    #[inline(always)]
    fn find_overlaps<const QUERIES: bool>(&mut self) {
        let like = self.like;
        let (probes, first) =
            if QUERIES { (&self.queries, self.first_query) } else { (&self.keys, 0) };
        for t in 0..self.len {
            let mut sums = [like.constant(0.); TILE];
            for panel in 0..self.keys.panels {
                let mut probe = probes.get(t, panel);
                let keys = self.keys.panel(panel).chunks_exact(V::LEN);
                let gates = self.gates.panel(panel).chunks_exact(V::LEN);
                for (sum, (key, gate)) in sums[..=t].iter_mut().zip(keys.zip(gates)).rev() {
                    *sum = probe.mul_add(like.load(key), *sum);
                    probe = probe.times(like.load(gate));
                }
            }
            for (overlap, sum) in self.overlaps[first + t].iter_mut().zip(&sums[..=t]) {
                *overlap = sum.sum();
            }
        }
    }

    /// Clears the rows of the `state` before the tile, or of its gradient, whose first gate is zero. A product
    /// would keep a NaN, and so would the rows that fill up the last panel.
    pub fn forget(&self, state: &mut Matrix<V>) {
        for panel in (0..self.gates.panels).filter(|_| self.is_closed) {
            let gates = (panel * V::LEN..).zip(&self.gates.panel(panel)[..V::LEN]);
            for (key, _) in gates.filter(|&(key, gate)| gate.is_zero() || key >= self.key_count) {
                (0..state.panels).for_each(|own| state.set(key, own, self.like.constant(0.)));
            }
        }
    }

    /// Finds the updates, and the outputs if they are wanted, from the `state` before the tile.
    pub fn read(&mut self, state: &Matrix<V>, with_outputs: bool) {
        let (like, first_query) = (self.like, self.first_query);
        let probes = first_query + if with_outputs { self.len } else { 0 };
        self.seen.set_product(&self.probes, state, [probes, state.panels * V::LEN]);
        like.vectorize(
            #[inline(always)]
            || {
                for t in 0..first_query {
                    for panel in 0..state.panels {
                        let seen = self.add_updates(
                            self.seen.get(t, panel),
                            &self.overlaps[t][..t],
                            panel,
                        );
                        let error = self.updates.get(t, panel).minus(seen);
                        self.seen.set(t, panel, error);
                        self.updates.set(t, panel, error.times(like.splat(self.betas[t])));
                    }
                }
                for (t, probe) in (first_query..probes).enumerate() {
                    for panel in 0..state.panels {
                        let overlaps = &self.overlaps[probe][..=t];
                        self.seen.set(
                            probe,
                            panel,
                            self.add_updates(self.seen.get(probe, panel), overlaps, panel),
                        );
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn add_updates(&self, mut sum: V, overlaps: &[V::Element], panel: usize) -> V {
        for (&overlap, update) in
            overlaps.iter().zip(self.updates.panel(panel).chunks_exact(V::LEN))
        {
            sum = sum.splat(overlap).mul_add(sum.load(update), sum);
        }
        sum
    }

    /// Turns the state before the tile into the one after it.
    pub fn advance(&self, state: &mut Matrix<V>) {
        state.decay_and_add(&self.decays, &self.carried, &self.updates, self.len);
    }
}

/// Turns a subnormal number into zero. Strong gates make many, and some processors are very slow on them.
#[inline(always)]
fn flushed<V: Block>(x: V) -> V {
    let least = x.with_bits(1 << V::MANTISSA_BITS);
    V::choose(least.at_least(x.magnitude()), x.constant(0.), x)
}

//! The small matrices of a tile, and their products.

use bytemuck::Zeroable;

use crate::cpu::memory::scratch::Aligned;
use crate::cpu::memory::view::Source;
use crate::cpu::simd::block::Block;
use crate::cpu::simd::vector::four;

/// A matrix that is stored by *panels*, each of which is one vector wide and holds every row. The last
/// panel is filled up with zeros.
#[derive(Clone)]
pub(super) struct Matrix<V: Block> {
    like: V,
    elements: Aligned<V::Element>,
    /// The rows that a panel has room for. It is odd, so that panels do not compete for places in the cache.
    pitch: usize,
    pub panels: usize,
}

impl<V: Block> Matrix<V> {
    pub fn zeros(like: V, rows: usize, columns: usize) -> Self {
        let (pitch, panels) = (rows.next_multiple_of(V::LEN) + 1, columns.div_ceil(V::LEN));
        Self {
            like,
            elements: Aligned::zeroed(panels.saturating_mul(pitch * V::LEN)),
            pitch,
            panels,
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize, panel: usize) -> V {
        self.like.load(&self.elements[(panel * self.pitch + row) * V::LEN..][..V::LEN])
    }

    #[inline(always)]
    pub fn set(&mut self, row: usize, panel: usize, vector: V) {
        vector.store(&mut self.elements[(panel * self.pitch + row) * V::LEN..][..V::LEN]);
    }

    #[inline(always)]
    pub fn panel(&self, panel: usize) -> &[V::Element] {
        &self.elements[panel * self.pitch * V::LEN..][..self.pitch * V::LEN]
    }

    #[inline(always)]
    pub fn panel_mut(&mut self, panel: usize) -> &mut [V::Element] {
        &mut self.elements[panel * self.pitch * V::LEN..][..self.pitch * V::LEN]
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.elements.copy_from_slice(&other.elements);
    }

    pub fn clear(&mut self) {
        self.elements.fill(Zeroable::zeroed());
    }

    #[inline(always)]
    pub fn set_row(&mut self, row: usize, values: &[V::Element]) {
        let vectors = values.chunks_exact(V::LEN);
        if let rest @ [_, ..] = vectors.remainder() {
            self.set(row, vectors.len(), self.like.constant(0.).with_first(rest));
        }
        for (panel, vector) in vectors.enumerate() {
            self.set(row, panel, self.like.load(vector));
        }
    }

    /// Sets the first `rows` rows to those of `source` from `first` on, and the others to zero.
    pub fn load(
        &mut self,
        source: &Source<V::Element>,
        first: usize,
        rows: usize,
        scratch: &mut [V::Element],
    ) {
        self.like.vectorize(
            #[inline(always)]
            || {
                for row in 0..rows {
                    self.set_row(row, source.row(first + row, scratch));
                }
                for panel in 0..self.panels {
                    self.panel_mut(panel)[rows * V::LEN..].fill(Zeroable::zeroed());
                }
            },
        );
    }

    pub fn sum_of_row(&self, row: usize) -> V::Element {
        self.like.vectorize(
            #[inline(always)]
            || {
                let mut sum = self.like.constant(0.);
                for panel in 0..self.panels {
                    sum = sum.plus(self.get(row, panel));
                }
                sum.sum()
            },
        )
    }

    /// `to` must have room for every panel.
    #[inline(always)]
    pub fn copy_row(&self, row: usize, to: &mut [V::Element]) {
        for (panel, to) in to.chunks_exact_mut(V::LEN).take(self.panels).enumerate() {
            self.get(row, panel).store(to);
        }
    }

    /// Takes the transpose of at least the first `rows` rows and `columns` columns of `other`.
    pub fn set_transpose(&mut self, other: &Self, [rows, columns]: [usize; 2]) {
        self.like.vectorize(
            #[inline(always)]
            || {
                for own in 0..rows.div_ceil(V::LEN) {
                    let blocks = self.panel_mut(own).chunks_exact_mut(V::LEN * V::LEN);
                    for (panel, to) in blocks.take(columns.div_ceil(V::LEN)).enumerate() {
                        other.like.transpose(&other.panel(panel)[own * V::LEN * V::LEN..], to);
                    }
                }
            },
        );
    }

    /// Sets at least the first `rows` rows and `columns` columns to those of `left * right`.
    pub fn set_product(&mut self, left: &Self, right: &Self, [rows, columns]: [usize; 2]) {
        let like = self.like;
        like.vectorize(
            #[inline(always)]
            || {
                for panel in 0..columns.div_ceil(V::LEN) {
                    let outputs = self.panel_mut(panel).chunks_exact_mut(4 * V::LEN);
                    for (group, to) in outputs.take(rows.div_ceil(4)).enumerate() {
                        let mut sums = [like.constant(0.); 4];
                        let blocks = right.panel(panel).chunks_exact(V::LEN * V::LEN);
                        for (inner, block) in blocks.take(left.panels).enumerate() {
                            let factors = &left.panel(inner)[group * 4 * V::LEN..][..4 * V::LEN];
                            for slot in 0..V::LEN {
                                let vector = like.load(&block[slot * V::LEN..]);
                                sums = four!(|row| like
                                    .splat(factors[row * V::LEN + slot])
                                    .mul_add(vector, sums[row]));
                            }
                        }
                        four!(|row| sums[row].store(&mut to[row * V::LEN..]));
                    }
                }
            },
        );
    }

    /// Multiplies each row by its factor in `decays`, and adds `leftᵀ * right` over their first `rows` rows.
    pub fn decay_and_add(&mut self, decays: &[V::Element], left: &Self, right: &Self, rows: usize) {
        let like = self.like;
        like.vectorize(
            #[inline(always)]
            || {
                for panel in 0..self.panels {
                    let outputs = self.panel_mut(panel).chunks_exact_mut(4 * V::LEN);
                    let vectors = right.panel(panel)[..rows * V::LEN].chunks_exact(V::LEN);
                    for (group, (to, decays)) in outputs.zip(decays.as_chunks::<4>().0).enumerate()
                    {
                        let mut sums = four!(|row| like
                            .load(&to[row * V::LEN..])
                            .times(like.splat(decays[row])));
                        let (inner, first) = (4 * group / V::LEN, 4 * group % V::LEN);
                        let factors = left.panel(inner)[first..].chunks_exact(V::LEN);
                        for (vector, factors) in vectors.clone().zip(factors) {
                            let vector = like.load(vector);
                            sums = four!(|row| like.splat(factors[row]).mul_add(vector, sums[row]));
                        }
                        four!(|row| sums[row].store(&mut to[row * V::LEN..]));
                    }
                }
            },
        );
    }
}

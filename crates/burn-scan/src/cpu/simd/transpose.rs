//! Transposes in registers, between runs of memory and vectors that have a slot for each run.

use std::ops::Range;

use fearless_simd::{ExtractToken, Level, Simd, SimdBase, SimdCombine, SimdSplit, f32x4};

use super::number::Number;
use super::prefetch::Prefetch;
use super::vector::{F32x8, F64x4, Floats, Vector, four, with_vectors};
use crate::cpu::memory::grid::{Grid, OutputGrid};

/// A vector that is made of one or two *quads* of four elements.
pub(crate) trait Quads: Vector {
    /// Reads a quad from `row`, and the second one from four rows further on.
    fn read_quads(self, runs: &Grid<Self::Element>, row: usize, column: usize) -> Self;
    /// Writes one quad, if the vector has it.
    fn write_quad(self, quad: usize, runs: &OutputGrid<Self::Element>, row: usize, column: usize);
    /// Interleaves each quad with the other vector's.
    fn zip_quads(self, other: Self) -> (Self, Self);
}

/// The row of a slot. The slots that are beyond the last row repeat it.
#[inline(always)]
fn row_of<T: Number, const WRITES: bool>(runs: &Grid<T, WRITES>, slot: usize) -> usize {
    slot.min(runs.size()[0] - 1)
}

impl<S: Simd> Quads for F32x8<S> {
    #[inline(always)]
    fn read_quads(self, runs: &Grid<f32>, row: usize, column: usize) -> Self {
        let low = f32x4::load_array(self.0.token(), runs.read(row_of(runs, row), column));
        let high = f32x4::load_array(self.0.token(), runs.read(row_of(runs, row + 4), column));
        Floats(low.combine(high))
    }

    #[inline(always)]
    fn write_quad(self, quad: usize, runs: &OutputGrid<f32>, row: usize, column: usize) {
        let (low, high) = self.0.split();
        runs.write(row_of(runs, row), column, if quad == 0 { low } else { high }.to_array());
    }

    #[inline(always)]
    fn zip_quads(self, other: Self) -> (Self, Self) {
        // fearless_simd only interleaves across the whole vector, which takes twice the instructions.
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = self.0.token().level().as_avx2() {
            let [low, high] = unpack(avx2, self.into_array(), other.into_array());
            return (self.with_array(low), self.with_array(high));
        }
        let ((low, high), (other_low, other_high)) = (self.0.split(), other.0.split());
        let (low, high) = (low.interleave(other_low), high.interleave(other_high));
        (Floats(low.0.combine(high.0)), Floats(low.1.combine(high.1)))
    }
}

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn unpack(avx2: Avx2, left: [f32; 8], right: [f32; 8]) -> [[f32; 8]; 2] {
        use std::arch::x86_64::{_mm256_unpackhi_ps, _mm256_unpacklo_ps};

        use fearless_simd::{SimdFrom, f32x8};

        let left = f32x8::load_array(avx2, left).into();
        let right = f32x8::load_array(avx2, right).into();
        [
            f32x8::simd_from(avx2, _mm256_unpacklo_ps(left, right)).to_array(),
            f32x8::simd_from(avx2, _mm256_unpackhi_ps(left, right)).to_array(),
        ]
    }
);

impl<S: Simd> Quads for F64x4<S> {
    #[inline(always)]
    fn read_quads(self, runs: &Grid<f64>, row: usize, column: usize) -> Self {
        runs.load(self, row_of(runs, row), column)
    }

    #[inline(always)]
    fn write_quad(self, quad: usize, runs: &OutputGrid<f64>, row: usize, column: usize) {
        if quad == 0 {
            runs.write(row_of(runs, row), column, self.into_array());
        }
    }

    #[inline(always)]
    fn zip_quads(self, other: Self) -> (Self, Self) {
        let (low, high) = self.0.interleave(other.0);
        (Floats(low), Floats(high))
    }
}

/// Transposes each square of four quads.
#[inline(always)]
fn transpose<V: Quads>([first, second, third, fourth]: [V; 4]) -> [V; 4] {
    let (even, odd) = (first.zip_quads(third), second.zip_quads(fourth));
    let (front, back) = (even.0.zip_quads(odd.0), even.1.zip_quads(odd.1));
    [front.0, front.1, back.0, back.1]
}

/// A vector for each of four columns, with a slot for each of the first runs.
#[inline(always)]
pub(crate) fn load<V: Quads>(like: V, runs: &Grid<V::Element>, column: usize) -> [V; 4] {
    transpose(four!(|row| like.read_quads(runs, row, column)))
}

/// The inverse of [`load`].
#[inline(always)]
pub(crate) fn store<V: Quads>(vectors: [V; 4], runs: &OutputGrid<V::Element>, column: usize) {
    let rows = transpose(vectors);
    // From the last slot to the first, so that the last row keeps its own slot and not a later one.
    four!(|row| rows[3 - row].write_quad(1, runs, 7 - row, column));
    four!(|row| rows[3 - row].write_quad(0, runs, 3 - row, column));
}

/// A copy between runs of memory and a tile that has a column for each run. The tile's columns must
/// fill whole vectors.
#[derive(Clone, Copy)]
pub(crate) enum Transposition<'a, T> {
    IntoTile(Grid<'a, T>, OutputGrid<'a, T>),
    OutOfTile(Grid<'a, T>, OutputGrid<'a, T>),
}

impl<'a, T: Number> Transposition<'a, T> {
    pub fn run(self, simd_level: Level, prefetch: &mut Prefetch) {
        with_vectors!(simd_level, |simd| match size_of::<T>() {
            4 => self.cast().in_vectors(F32x8::zeros(simd), prefetch),
            _ => self.cast().in_vectors(F64x4::zeros(simd), prefetch),
        });
    }

    fn cast<U: Number>(self) -> Transposition<'a, U> {
        match self {
            Self::IntoTile(runs, tile) => Transposition::IntoTile(runs.cast(), tile.cast()),
            Self::OutOfTile(tile, runs) => Transposition::OutOfTile(tile.cast(), runs.cast()),
        }
    }

    fn in_vectors<V: Quads<Element = T>>(self, like: V, prefetch: &mut Prefetch) {
        let [count, len] = match self {
            Self::IntoTile(runs, _) => runs.size(),
            Self::OutOfTile(_, runs) => runs.size(),
        };
        match len {
            ..4 => self.by_element([count, len]),
            4..32 => self.by_quads::<V, 1>(like, [count, len], prefetch),
            _ => self.by_quads::<V, 4>(like, [count, len], prefetch),
        }
    }

    /// Takes `QUADS` quads of each run at a time. The last ones may overlap those before them, which does
    /// no harm to a copy.
    fn by_quads<V: Quads<Element = T>, const QUADS: usize>(
        self,
        like: V,
        [count, len]: [usize; 2],
        prefetch: &mut Prefetch,
    ) {
        like.vectorize(
            #[inline(always)]
            || {
                let mut ahead = *prefetch;
                // A constant number of runs makes their addresses constant distances apart.
                let whole = count - count % V::LEN;
                for first in (0..whole).step_by(V::LEN) {
                    self.copy_runs::<V, QUADS>(like, first..first + V::LEN, len, &mut ahead);
                }
                if whole < count {
                    self.copy_runs::<V, QUADS>(like, whole..count, len, &mut ahead);
                }
                *prefetch = ahead;
            },
        );
    }

    /// Copies up to a vector of runs.
    #[inline(always)]
    fn copy_runs<V: Quads<Element = T>, const QUADS: usize>(
        self,
        like: V,
        rows: Range<usize>,
        len: usize,
        ahead: &mut Prefetch,
    ) {
        let (width, slots) = (4 * QUADS, rows.start..rows.start + V::LEN);
        let starts = (0..len.div_ceil(width)).map(|part| (part * width).min(len - width));
        match self {
            Self::IntoTile(runs, tile) => {
                let (runs, tile) = (runs.part(rows, 0..len), tile.part(0..len, slots));
                for start in starts {
                    ahead.lines(QUADS);
                    let runs = runs.part(0..runs.size()[0], start..start + width);
                    let tile = tile.part(start..start + width, 0..V::LEN);
                    four!(|quad| if quad < QUADS {
                        let steps = load(like, &runs, 4 * quad);
                        four!(|step| tile.write(4 * quad + step, 0, steps[step].into_array()));
                    });
                }
            }
            Self::OutOfTile(tile, runs) => {
                let (runs, tile) = (runs.part(rows, 0..len), tile.part(0..len, slots));
                for start in starts {
                    ahead.lines(QUADS);
                    let runs = runs.part(0..runs.size()[0], start..start + width);
                    let tile = tile.part(start..start + width, 0..V::LEN);
                    four!(|quad| if quad < QUADS {
                        store(four!(|step| tile.load(like, 4 * quad + step, 0)), &runs, 4 * quad);
                    });
                }
            }
        }
    }

    fn by_element(self, [count, len]: [usize; 2]) {
        for column in 0..len {
            match self {
                Self::IntoTile(runs, tile) => {
                    (0..count).for_each(|run| tile.write(column, run, runs.read::<T>(run, column)));
                }
                Self::OutOfTile(tile, runs) => {
                    (0..count).for_each(|run| runs.write(run, column, tile.read::<T>(column, run)));
                }
            }
        }
    }
}

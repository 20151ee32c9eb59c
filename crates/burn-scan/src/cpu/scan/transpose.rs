//! Turns leaves that follow one another in memory into the slots of a matrix, and back.

use fearless_simd::{Level, Simd, dispatch, prelude::*, u32x4};

use super::geometry::Geometry;
use super::matrix::Matrix;
use crate::algebra::tree::FAN_OUT;
use crate::cpu::number::Number;
use crate::cpu::prefetch::Prefetch;

pub(super) struct Transposer {
    /// For each element of a leaf, its place in the matrix if the leaf is the tile's first.
    places: Vec<u32>,
    furthest: usize,
    reverse: bool,
    simd_level: Level,
}

impl Transposer {
    pub fn new(geometry: &Geometry, simd_level: Level) -> Self {
        let Geometry { rows, width, reverse, .. } = *geometry;
        let (pitch, per_column) = (geometry.pitch(), geometry.group * geometry.leaves);
        let row_of = |step: usize| if reverse { rows - 1 - step } else { step };
        let mut places = Vec::with_capacity(rows * width);
        for step in 0..rows {
            places.extend(
                (0..width).map(|column| (row_of(step) * pitch + column * per_column) as u32),
            );
        }
        let furthest = (rows - 1) * pitch + (width - 1) * per_column;
        Self { places, furthest, reverse, simd_level }
    }

    pub fn leaf_len(&self) -> usize {
        self.places.len()
    }

    pub fn load<V: Number>(&self, from: &[V], matrix: &mut Matrix<V>, prefetch: &mut Prefetch) {
        let leaves = from.len() / self.leaf_len();
        let matrix = matrix.row_mut(0)[..self.furthest + leaves].as_mut_ptr();
        // SAFETY: both sides were just sized, and `from` is only read.
        unsafe { self.run::<V, true>(from.as_ptr().cast_mut(), matrix, leaves, prefetch) }
    }

    /// # Safety
    ///
    /// `to` must be valid for writing `leaves` leaves.
    pub unsafe fn store<V: Number>(
        &self,
        matrix: &Matrix<V>,
        to: *mut V,
        leaves: usize,
        prefetch: &mut Prefetch,
    ) {
        let matrix = matrix.row(0)[..self.furthest + leaves].as_ptr();
        // SAFETY: the matrix was just sized and is only read, and the caller vouches for `to`.
        unsafe { self.run::<V, false>(to, matrix.cast_mut(), leaves, prefetch) }
    }

    /// # Safety
    ///
    /// `linear` must hold `leaves` leaves, and `matrix` must reach `furthest + leaves`.
    unsafe fn run<V: Number, const LOAD: bool>(
        &self,
        linear: *mut V,
        matrix: *mut V,
        leaves: usize,
        prefetch: &mut Prefetch,
    ) {
        let (len, last) = (self.leaf_len() as isize, leaves as isize - 1);
        let endpoints = Endpoints {
            first_leaf: if self.reverse { linear.wrapping_offset(last * len) } else { linear },
            leaf_stride: if self.reverse { -len } else { len },
            matrix,
            places: &self.places,
            leaves,
        };
        // SAFETY: each of these touches only elements of the leaves, and their places in the matrix.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if let Some(avx2) = self.simd_level.as_avx2()
                && size_of::<V>() == 4
                && endpoints.holds(8)
            {
                return avx2.vectorize(
                    #[inline(always)]
                    || {
                        endpoints.by_squares::<8, LOAD>(
                            prefetch,
                            #[inline(always)]
                            |from, to| square_of_8(from, to),
                        )
                    },
                );
            }
            if size_of::<V>() == 4 && endpoints.holds(4) {
                dispatch!(self.simd_level, simd => {
                    endpoints.by_squares::<4, LOAD>(prefetch, #[inline(always)] |from, to| square_of_4(simd, from, to))
                })
            } else if endpoints.holds(4) {
                endpoints.by_squares::<4, LOAD>(prefetch, |from, to| square_of_scalars(from, to));
            } else {
                endpoints.by_squares::<1, LOAD>(prefetch, |from, to| square_of_scalars(from, to));
            }
        }
    }
}

/// Lets a closure that is bound to a name take an attribute.
#[inline(always)]
fn inlined<F>(closure: F) -> F {
    closure
}

struct Endpoints<'a, V> {
    first_leaf: *mut V,
    leaf_stride: isize,
    matrix: *mut V,
    places: &'a [u32],
    leaves: usize,
}

impl<V> Endpoints<'_, V> {
    fn holds(&self, side: usize) -> bool {
        self.leaves.min(self.places.len()) >= side
    }

    /// Gives `square` the rows of `N` leaves by `N` elements on each side. The last square along
    /// each edge overlaps its neighbour, which does no harm to a copy.
    #[inline(always)]
    fn by_squares<const N: usize, const LOAD: bool>(
        &self,
        prefetch: &mut Prefetch,
        square: impl Fn([*mut V; N], [*mut V; N]),
    ) {
        // Constant strides, for the commonest layout, free the registers that the rows need.
        const LEAF: isize = FAN_OUT as isize;
        match self.leaf_stride {
            LEAF if N == 8 => self.by_strides::<N, LOAD>(LEAF, prefetch, square),
            stride if N == 8 && stride == -LEAF => {
                self.by_strides::<N, LOAD>(-LEAF, prefetch, square)
            }
            stride => self.by_strides::<N, LOAD>(stride, prefetch, square),
        }
    }

    #[inline(always)]
    fn by_strides<const N: usize, const LOAD: bool>(
        &self,
        leaf_stride: isize,
        prefetch: &mut Prefetch,
        square: impl Fn([*mut V; N], [*mut V; N]),
    ) {
        let Self { first_leaf, matrix, places, leaves, .. } = *self;
        let starts = |len: usize| (0..len.div_ceil(N)).map(move |square| (square * N).min(len - N));
        let mut ahead = *prefetch;
        let rows_at = |element: usize| {
            let mut rows = [matrix; N];
            for (row, &place) in rows.iter_mut().zip(&places[element..element + N]) {
                *row = matrix.wrapping_add(place as usize);
            }
            rows
        };
        let mut visit = inlined(
            #[inline(always)]
            |leaf: usize, element: usize, rows: [*mut V; N]| {
                ahead.lines(1);
                let linear =
                    first_leaf.wrapping_offset(leaf as isize * leaf_stride).wrapping_add(element);
                let (mut in_leaves, mut in_matrix) = (rows, rows);
                for row in 0..N {
                    in_leaves[row] = linear.wrapping_offset(row as isize * leaf_stride);
                    in_matrix[row] = rows[row].wrapping_add(leaf);
                }
                if LOAD { square(in_leaves, in_matrix) } else { square(in_matrix, in_leaves) }
            },
        );
        if leaf_stride.unsigned_abs() == FAN_OUT {
            for element in starts(FAN_OUT) {
                let rows = rows_at(element);
                for leaf in starts(leaves) {
                    visit(leaf, element, rows);
                }
            }
        } else {
            for leaf in starts(leaves) {
                for element in starts(places.len()) {
                    visit(leaf, element, rows_at(element));
                }
            }
        }
        *prefetch = ahead;
    }
}

/// # Safety
///
/// Each pointer must be valid for `N` elements.
#[inline(always)]
unsafe fn square_of_scalars<V: Copy, const N: usize>(from: [*mut V; N], to: [*mut V; N]) {
    for (column, to) in to.into_iter().enumerate() {
        for (row, from) in from.into_iter().enumerate() {
            // SAFETY: both counts are below `N`.
            unsafe { to.add(row).write(*from.add(column)) }
        }
    }
}

/// # Safety
///
/// Each pointer must be valid for 4 elements of 4 bytes.
#[inline(always)]
unsafe fn square_of_4<S: Simd, V>(simd: S, from: [*mut V; 4], to: [*mut V; 4]) {
    // SAFETY: the caller vouches for each row.
    let row = |row: usize| u32x4::load_array(simd, unsafe { from[row].cast::<[u32; 4]>().read() });
    let (front_even, back_even) = simd.interleave_u32x4(row(0), row(2));
    let (front_odd, back_odd) = simd.interleave_u32x4(row(1), row(3));
    let (first, second) = simd.interleave_u32x4(front_even, front_odd);
    let (third, fourth) = simd.interleave_u32x4(back_even, back_odd);
    for (to, column) in to.into_iter().zip([first, second, third, fourth]) {
        // SAFETY: the caller vouches for each row.
        unsafe { to.cast::<[u32; 4]>().write(column.to_array()) }
    }
}

/// Two squares of 4 in each pair of vector halves, which needs no shuffle across the halves.
///
/// # Safety
///
/// The CPU must have AVX, and each pointer must be valid for 8 elements of 4 bytes.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn square_of_8<V>(from: [*mut V; 8], to: [*mut V; 8]) {
    use std::arch::x86_64::*;

    for half in [0, 4] {
        // SAFETY: the caller vouches for the instructions and for each row.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, pair) in rows.iter_mut().enumerate() {
                *pair =
                    _mm256_loadu2_m128(from[row + 4].add(half).cast(), from[row].add(half).cast());
            }
            let front =
                [_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])];
            let back = [_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])];
            for (column, [upper, lower]) in [(half, front), (half + 2, back)] {
                _mm256_storeu_ps(
                    to[column].cast(),
                    _mm256_shuffle_ps::<0b01_00_01_00>(upper, lower),
                );
                _mm256_storeu_ps(
                    to[column + 1].cast(),
                    _mm256_shuffle_ps::<0b11_10_11_10>(upper, lower),
                );
            }
        }
    }
}

//! Turns leaves that follow one another in memory into the slots of a matrix, and back.

use fearless_simd::Level;

use super::geometry::Geometry;
use super::matrix::Matrix;
use super::squares::square_of_4;
#[cfg(target_arch = "x86_64")]
use super::squares::square_of_8;
use crate::algebra::tree::FAN_OUT;
use crate::cpu::inlined;
use crate::cpu::number::Accumulator;
use crate::cpu::prefetch::Prefetch;
use crate::cpu::vector::with_vectors;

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

    pub fn load<V: Accumulator>(
        &self,
        from: &[V],
        matrix: &mut Matrix<V>,
        prefetch: &mut Prefetch,
    ) {
        let leaves = from.len() / self.leaf_len();
        let matrix = matrix.row_mut(0)[..self.furthest + leaves].as_mut_ptr();
        // SAFETY: both sides were just sized, and `from` is only read.
        unsafe { self.run::<V, true>(from.as_ptr().cast_mut(), matrix, leaves, prefetch) }
    }

    /// # Safety
    ///
    /// `to` must be valid for writing `leaves` leaves.
    pub unsafe fn store<V: Accumulator>(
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
    unsafe fn run<V: Accumulator, const LOAD: bool>(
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
                return fearless_simd::Simd::vectorize(
                    avx2,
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
            if endpoints.holds(4) {
                with_vectors!(self.simd_level, |simd| {
                    endpoints.by_squares::<4, LOAD>(
                        prefetch,
                        #[inline(always)]
                        |from, to| square_of_4(simd, from, to),
                    )
                })
            } else {
                endpoints.by_squares::<1, LOAD>(prefetch, |[from], [to]| to.write(*from));
            }
        }
    }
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

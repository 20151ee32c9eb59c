//! Moves four steps of eight leaves between memory and vectors that have a lane for each leaf.
//!
//! Each vector is hidden from the compiler on its way, which would otherwise take the shuffles apart
//! and fail to vectorise the arithmetic between them.

use std::hint::black_box;

use fearless_simd::{Level, dispatch};

use super::squares::square_of_4;

pub(super) const LEAVES: usize = 8;
pub(super) const STEPS: usize = 4;

/// For elements of 4 bytes. The steps of a leaf are adjacent, and the leaves `stride` apart.
pub(super) trait Shuffles: Copy {
    /// # Safety
    ///
    /// An element must have 4 bytes.
    unsafe fn hidden<V: Copy>(self, step: [V; LEAVES]) -> [V; LEAVES];

    /// # Safety
    ///
    /// Those elements must be valid to read.
    unsafe fn load<V: Copy>(self, first: *const V, stride: isize) -> [[V; LEAVES]; STEPS];

    /// # Safety
    ///
    /// Those elements must be valid to write.
    unsafe fn store<V: Copy>(self, steps: [[V; LEAVES]; STEPS], first: *mut V, stride: isize);
}

/// Evaluates `$body`, which must be inlined, with the best [`Shuffles`] that `$level` allows.
macro_rules! with_shuffles {
    ($level:expr, |$shuffles:ident| $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            level if let Some($shuffles) = level.as_avx2() => fearless_simd::Simd::vectorize(
                $shuffles,
                #[inline(always)]
                || $body,
            ),
            _ => {
                let $shuffles = $crate::cpu::scan::registers::Portable;
                $body
            }
        }
    };
}
pub(super) use with_shuffles;

/// The build's own vectors, such as NEON.
#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Portable {
    /// # Safety
    ///
    /// As for [`Shuffles::load`] if it `LOAD`s, and else as for [`Shuffles::store`].
    #[inline(always)]
    unsafe fn transpose<V, const LOAD: bool>(first: *mut V, stride: isize, steps: *mut V) {
        for half in [0, STEPS] {
            let leaves =
                [0, 1, 2, 3].map(|leaf| first.wrapping_offset((half + leaf) as isize * stride));
            let steps = [0, 1, 2, 3].map(|step| steps.wrapping_add(step * LEAVES + half));
            let (from, to) = if LOAD { (leaves, steps) } else { (steps, leaves) };
            // SAFETY: each row is 4 of the caller's elements.
            dispatch!(Level::baseline(), simd => unsafe { square_of_4(simd, from, to) });
        }
    }
}

impl Shuffles for Portable {
    #[inline(always)]
    unsafe fn hidden<V: Copy>(self, step: [V; LEAVES]) -> [V; LEAVES] {
        black_box(step)
    }

    #[inline(always)]
    unsafe fn load<V: Copy>(self, first: *const V, stride: isize) -> [[V; LEAVES]; STEPS] {
        let mut steps = std::mem::MaybeUninit::<[[V; LEAVES]; STEPS]>::uninit();
        // SAFETY: the caller vouches for the leaves, which are only read, and they fill `steps`.
        unsafe {
            Self::transpose::<V, true>(first.cast_mut(), stride, steps.as_mut_ptr().cast());
            black_box(&mut steps).assume_init()
        }
    }

    #[inline(always)]
    unsafe fn store<V: Copy>(self, mut steps: [[V; LEAVES]; STEPS], first: *mut V, stride: isize) {
        // SAFETY: the caller vouches for the leaves.
        unsafe {
            Self::transpose::<V, false>(first, stride, black_box(&mut steps).as_mut_ptr().cast())
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;
    use std::mem::transmute_copy;

    use super::{LEAVES, STEPS, Shuffles};
    use crate::cpu::scan::squares::transpose_halves;

    /// As `black_box`, which would store the vector.
    #[target_feature(enable = "avx")]
    #[inline]
    fn hidden(mut vector: __m256) -> __m256 {
        // SAFETY: there is no instruction.
        unsafe {
            std::arch::asm!("/* {} */", inout(ymm_reg) vector, options(pure, nomem, nostack, preserves_flags));
        }
        vector
    }

    impl Shuffles for fearless_simd::Avx2 {
        #[inline(always)]
        unsafe fn hidden<V: Copy>(self, step: [V; LEAVES]) -> [V; LEAVES] {
            // SAFETY: `self` proves AVX, and 8 elements are a vector.
            unsafe { transmute_copy(&hidden(transmute_copy(&step))) }
        }

        #[inline(always)]
        unsafe fn load<V: Copy>(self, first: *const V, stride: isize) -> [[V; LEAVES]; STEPS] {
            // SAFETY: `self` proves AVX, the caller vouches for the leaves, and 8 elements are a vector.
            unsafe {
                let mut vectors = [_mm256_setzero_ps(); STEPS];
                for (leaf, pair) in (0..).zip(&mut vectors) {
                    let lower = first.offset(leaf * stride);
                    *pair = _mm256_loadu2_m128(lower.offset(4 * stride).cast(), lower.cast());
                }
                vectors = transpose_halves(vectors);
                for vector in &mut vectors {
                    *vector = hidden(*vector);
                }
                transmute_copy(&vectors)
            }
        }

        #[inline(always)]
        unsafe fn store<V: Copy>(self, steps: [[V; LEAVES]; STEPS], first: *mut V, stride: isize) {
            // SAFETY: as in `load`.
            unsafe {
                let mut vectors: [__m256; STEPS] = transmute_copy(&steps);
                for vector in &mut vectors {
                    *vector = hidden(*vector);
                }
                for (leaf, pair) in (0..).zip(transpose_halves(vectors)) {
                    let lower = first.offset(leaf * stride);
                    _mm256_storeu2_m128(
                        lower.offset(4 * stride).cast(),
                        lower.cast(),
                        hidden(pair),
                    );
                }
            }
        }
    }
}

//! Transposes a square of elements, given its rows on each side.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::{Simd, prelude::*, u32x4, u64x4};

/// # Safety
///
/// Each pointer must be valid for 4 elements, of 4 or 8 bytes.
#[inline(always)]
pub(super) unsafe fn square_of_4<S: Simd, V>(simd: S, from: [*mut V; 4], to: [*mut V; 4]) {
    // SAFETY: a row is one such vector.
    unsafe {
        match size_of::<V>() {
            4 => square_of_vectors::<S, u32x4<S>, V>(simd, from, to),
            _ => square_of_vectors::<S, u64x4<S>, V>(simd, from, to),
        }
    }
}

/// # Safety
///
/// Each pointer must be valid for a `Row`, which has 4 elements.
#[inline(always)]
unsafe fn square_of_vectors<S: Simd, Row: SimdBase<S>, V>(
    simd: S,
    from: [*mut V; 4],
    to: [*mut V; 4],
) {
    // SAFETY: the caller vouches for each row.
    let row = |row: usize| Row::load_array(simd, unsafe { from[row].cast::<Row::Array>().read() });
    let (front_even, back_even) = row(0).interleave(row(2));
    let (front_odd, back_odd) = row(1).interleave(row(3));
    let (first, second) = front_even.interleave(front_odd);
    let (third, fourth) = back_even.interleave(back_odd);
    for (to, column) in to.into_iter().zip([first, second, third, fourth]) {
        // SAFETY: the caller vouches for each row.
        unsafe { to.cast::<Row::Array>().write(column.to_array()) }
    }
}

/// Two squares of 4 in each pair of vector halves, which needs no shuffle across the halves.
///
/// # Safety
///
/// The CPU must have AVX, and each pointer must be valid for 8 elements of 4 bytes.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) unsafe fn square_of_8<V>(from: [*mut V; 8], to: [*mut V; 8]) {
    for half in [0, 4] {
        // SAFETY: the caller vouches for the instructions and for each row.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, pair) in rows.iter_mut().enumerate() {
                *pair =
                    _mm256_loadu2_m128(from[row + 4].add(half).cast(), from[row].add(half).cast());
            }
            for (to, column) in to[half..].iter().zip(transpose_halves(rows)) {
                _mm256_storeu_ps(to.cast(), column);
            }
        }
    }
}

/// A square of 4 in the lower halves of the vectors, and another in the upper ones.
///
/// # Safety
///
/// The CPU must have AVX.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) unsafe fn transpose_halves([first, second, third, fourth]: [__m256; 4]) -> [__m256; 4] {
    // SAFETY: the caller vouches for the instructions.
    unsafe {
        let front = (_mm256_unpacklo_ps(first, second), _mm256_unpacklo_ps(third, fourth));
        let back = (_mm256_unpackhi_ps(first, second), _mm256_unpackhi_ps(third, fourth));
        [
            _mm256_shuffle_ps::<0b01_00_01_00>(front.0, front.1),
            _mm256_shuffle_ps::<0b11_10_11_10>(front.0, front.1),
            _mm256_shuffle_ps::<0b01_00_01_00>(back.0, back.1),
            _mm256_shuffle_ps::<0b11_10_11_10>(back.0, back.1),
        ]
    }
}

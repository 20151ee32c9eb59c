//! Moves runs of elements between a tensor's type and a kernel's.

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::number::{Accumulator, Number};
use super::{vectorized, with_number};

/// Converts `count` elements, `stride` apart at `from`, into consecutive ones at `to`.
///
/// # Safety
///
/// Those elements must be valid to read and to write, of the types that it was made for, and apart.
pub(super) type Converter =
    unsafe fn(simd_level: Level, from: *const u8, stride: isize, to: *mut u8, count: usize);

pub(super) fn reader<V: Number>(stored: DType) -> Converter {
    with_number!(stored, |Stored| convert::<Stored, V, true>)
}

/// A reader that changes no type.
pub(super) fn copier<V: Number>() -> Converter {
    convert::<V, V, true>
}

/// For a stride of 1.
pub(super) fn writer<V: Number>(stored: DType) -> Converter {
    with_number!(stored, |Stored| convert::<V, Stored, false>)
}

/// For a stride of 1.
pub(super) fn position_writer<V: Accumulator>(stored: DType) -> Converter {
    /// # Safety
    ///
    /// As for [`Converter`].
    unsafe fn write<V: Accumulator, To: Number>(
        simd_level: Level,
        from: *const u8,
        stride: isize,
        to: *mut u8,
        count: usize,
    ) {
        let decode = |value: V| value.position().cast::<To>();
        // SAFETY: the caller's promise is the one that `map` needs.
        unsafe { map::<_, _, false>(simd_level, from.cast(), stride, to.cast(), count, decode) }
    }
    match stored {
        DType::I64 => write::<V, i64>,
        _ => write::<V, i32>,
    }
}

/// # Safety
///
/// As for [`Converter`].
unsafe fn convert<From: Number, To: Number, const STRIDED: bool>(
    simd_level: Level,
    from: *const u8,
    stride: isize,
    to: *mut u8,
    count: usize,
) {
    // A constant condition, so that no loop is compiled for what was refused. A mask is bytes.
    if const { From::FLOAT != To::FLOAT && !matches!(From::DTYPE, DType::U8) } {
        unreachable!("floats stay floats, and integers integers")
    } else if stride == 1 && From::DTYPE == To::DTYPE {
        // SAFETY: the caller vouches for both runs, which are apart.
        unsafe { to.copy_from_nonoverlapping(from, count * size_of::<To>()) }
    } else {
        let (from, to) = (from.cast::<From>(), to.cast::<To>());
        // SAFETY: each call stays within the `count` elements that the caller vouches for.
        unsafe {
            let done = if stride == 1 { convert_f16(simd_level, from, to, count) } else { 0 };
            map::<_, _, STRIDED>(
                simd_level,
                from.add(done),
                stride,
                to.add(done),
                count - done,
                From::cast,
            );
        }
    }
}

/// # Safety
///
/// As for [`Converter`].
#[inline(always)]
unsafe fn map<From: Copy, To, const STRIDED: bool>(
    simd_level: Level,
    from: *const From,
    stride: isize,
    to: *mut To,
    count: usize,
    change: impl Fn(From) -> To,
) {
    assert!(STRIDED || stride == 1);
    vectorized(
        simd_level,
        #[inline(always)]
        move || {
            let convert_all = |stride: isize| {
                for place in 0..count {
                    // SAFETY: `place` is below the count that the caller vouches for.
                    unsafe { to.add(place).write(change(*from.offset(place as isize * stride))) }
                }
            };
            // A constant stride lets each loop vectorise.
            match if STRIDED { stride } else { 1 } {
                1 => convert_all(1),
                0 => convert_all(0),
                -1 => convert_all(-1),
                _ => convert_all(stride),
            }
        },
    );
}

/// Converts whole vectors between f16 and f32, which the compiler cannot be brought to vectorise.
/// Returns how many elements that was.
///
/// # Safety
///
/// As for [`Converter`], with a stride of 1.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn convert_f16<From: Number, To: Number>(
    simd_level: Level,
    from: *const From,
    to: *mut To,
    count: usize,
) -> usize {
    use std::arch::x86_64::*;

    let widens = From::DTYPE == DType::F16 && To::DTYPE == DType::F32;
    let narrows = From::DTYPE == DType::F32 && To::DTYPE == DType::F16;
    if !(widens || narrows) || simd_level.as_avx2().is_none() {
        return 0;
    }
    let whole = count - count % 8;
    vectorized(
        simd_level,
        #[inline(always)]
        move || {
            for at in (0..whole).step_by(8) {
                // SAFETY: the AVX2 level includes F16C, and 8 elements remain from `at`.
                unsafe {
                    let (from, to) = (from.add(at), to.add(at));
                    if size_of::<From>() == 2 {
                        _mm256_storeu_ps(to.cast(), _mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
                    } else {
                        let floats = _mm256_loadu_ps(from.cast());
                        _mm_storeu_si128(
                            to.cast(),
                            _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT),
                        );
                    }
                }
            }
        },
    );
    whole
}

/// # Safety
///
/// It touches nothing.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn convert_f16<From, To>(_: Level, _: *const From, _: *mut To, _: usize) -> usize {
    0
}

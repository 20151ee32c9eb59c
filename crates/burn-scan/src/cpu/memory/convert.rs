//! Reads runs of elements in a kernel's type.

use burn_core::tensor::DType;
use fearless_simd::Level;
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::cpu::simd::number::Number;
use crate::cpu::{vectorized, with_number};

/// Fills a slice with the elements that lie `stride` apart at `from`.
///
/// # Safety
///
/// Those elements must be valid to read, and of the type that the function was made for.
pub(crate) type ReadRun<V> = unsafe fn(Level, from: *const u8, stride: isize, to: &mut [V]);

pub(crate) fn reader<V: Number>(stored: DType) -> ReadRun<V> {
    with_number!(stored, |Stored| if const { converts::<Stored, V>() } {
        read::<Stored, V>
    } else {
        unreachable!("floats stay floats, and integers integers")
    })
}

/// A reader that changes no type.
pub(crate) fn copier<V: Number>() -> ReadRun<V> {
    read::<V, V>
}

/// No loop is compiled for a conversion that every call refuses. A mask is bytes.
const fn converts<From: Number, To: Number>() -> bool {
    From::FLOAT == To::FLOAT || matches!(From::DTYPE, DType::U8)
}

/// # Safety
///
/// As for [`ReadRun`].
unsafe fn read<From: Number, To: Number>(
    simd_level: Level,
    from: *const u8,
    stride: isize,
    to: &mut [To],
) {
    let from = from.cast::<From>();
    // SAFETY: this is only called for places in `to`, whose elements the caller vouches for.
    let element = |place: usize| unsafe { *from.offset(place as isize * stride) };
    match (stride, to.len()) {
        (_, 0) => {}
        (0, _) => to.fill(element(0).cast()),
        (1, len) => {
            // SAFETY: the caller vouches for these elements, which are adjacent.
            convert(simd_level, unsafe { std::slice::from_raw_parts(from, len) }, to);
        }
        _ => to.iter_mut().enumerate().for_each(|(place, to)| *to = element(place).cast()),
    }
}

pub(crate) fn convert<From: Number, To: Number>(simd_level: Level, from: &[From], to: &mut [To]) {
    if const { From::DTYPE.size() == To::DTYPE.size() && !From::FLOAT && !To::FLOAT }
        || From::DTYPE == To::DTYPE
    {
        return to.copy_from_slice(bytemuck::cast_slice(from));
    }
    vectorized(
        simd_level,
        #[inline(always)]
        || match (From::DTYPE, To::DTYPE) {
            (DType::F16, DType::F32) => {
                bytemuck::cast_slice::<_, f16>(from)
                    .convert_to_f32_slice(bytemuck::cast_slice_mut(to));
            }
            (DType::F32, DType::F16) => {
                bytemuck::cast_slice_mut::<_, f16>(to)
                    .convert_from_f32_slice(bytemuck::cast_slice(from));
            }
            _ => to.iter_mut().zip(from).for_each(|(to, from)| *to = from.cast()),
        },
    );
}

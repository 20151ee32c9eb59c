//! Chooses the kernel that a call runs, and so which kernels are compiled.
//!
//! Each one adds to every user's build. All of f32 has vectors, and so do the halves, which are scanned
//! as f32. f64 has them for the commonest scans. The rest share one kernel for each operator, which
//! takes a slot at a time and always looks for segments.

use burn_core::tensor::DType;
use fearless_simd::{Level, Simd};

use super::geometry::Geometry;
use super::kernel::VectorKernel;
use super::rows::RowKernel;
use super::tile::Kernel;
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{Operator, Signature, WithOperator};
use crate::call::ScanCall;
use crate::cpu::simd::number::Accumulator;
use crate::cpu::simd::transpose::Quads;
use crate::cpu::simd::vector::{F32x8, F32x16, F64x4, F64x8, Vector, with_vectors};

type Boxed<T> = Box<dyn Kernel<T>>;

#[derive(Clone, Copy)]
pub(super) struct Variant<T> {
    range: [T; 2],
    exclusive: bool,
    segmented: bool,
    /// Whether the tiles have enough slots for vectors of twice the usual length.
    pub is_wide: bool,
    simd_level: Level,
}

impl<T: Scanned> Variant<T> {
    /// `stored` is the dtype of the call's first input.
    pub fn new(call: &ScanCall, stored: DType, segmented: bool, simd_level: Level) -> Self {
        Self {
            range: T::range(stored),
            exclusive: call.exclusive,
            segmented,
            is_wide: false,
            simd_level,
        }
    }

    fn boxed<O: Operator, V: Vector<Element = T>, const SEGMENTED: bool>(
        self,
        like: V,
    ) -> Boxed<T> {
        Box::new(VectorKernel::<O, V, SEGMENTED>::new(like, self.range, self.exclusive))
    }

    fn boxed_rows<V: Quads<Element = T>>(self, like: V, geometry: &Geometry) -> Boxed<T> {
        let lane_leaves = (geometry.lanes_in_strip() > 1).then_some(geometry.lanes.len / FAN_OUT);
        Box::new(RowKernel {
            like,
            reverse: geometry.reverse,
            exclusive: self.exclusive,
            lane_leaves,
        })
    }
}

impl<T: Scanned> WithOperator for Variant<T> {
    type Output = Boxed<T>;

    fn run<O: Operator>(self) -> Boxed<T> {
        // A constant condition, so that no kernel is compiled for what was refused.
        if const { O::SIGNATURE.takes(T::FLOAT) } {
            T::kernel::<O>(self)
        } else {
            unreachable!("this type was refused before the kernel ran")
        }
    }
}

/// A type that tiles are scanned in.
pub(super) trait Scanned: Accumulator {
    fn kernel<O: Operator>(variant: Variant<Self>) -> Boxed<Self> {
        variant.boxed::<O, Self, true>(Self::zeroed())
    }

    /// The kernel of [`ScanPath::Rows`](super::ScanPath::Rows).
    fn row_kernel(_variant: Variant<Self>, _geometry: &Geometry) -> Boxed<Self> {
        unreachable!("the planner takes this path only for floats")
    }
}

impl Scanned for i64 {}
impl Scanned for u64 {}

impl Scanned for f32 {
    fn kernel<O: Operator>(variant: Variant<f32>) -> Boxed<f32> {
        fn in_vectors<O: Operator, S: Simd>(variant: Variant<f32>, simd: S) -> Boxed<f32> {
            // These have so little arithmetic that a step would wait for the one before it.
            if const { is_current::<S>() && is_common(&O::SIGNATURE) }
                && !variant.segmented
                && variant.is_wide
            {
                variant.boxed::<O, _, false>(F32x16::zeros(simd))
            } else if const { is_current::<S>() || O::SIGNATURE.fixed_order } && !variant.segmented
            {
                variant.boxed::<O, _, false>(F32x8::zeros(simd))
            } else {
                variant.boxed::<O, _, true>(F32x8::zeros(simd))
            }
        }
        with_vectors!(variant.simd_level, |simd| in_vectors::<O, _>(variant, simd))
    }

    fn row_kernel(variant: Variant<f32>, geometry: &Geometry) -> Boxed<f32> {
        with_vectors!(variant.simd_level, |simd| variant.boxed_rows(F32x8::zeros(simd), geometry))
    }
}

impl Scanned for f64 {
    fn kernel<O: Operator>(variant: Variant<f64>) -> Boxed<f64> {
        if const { is_common(&O::SIGNATURE) } && !variant.segmented {
            with_vectors!(variant.simd_level, |simd| variant
                .boxed::<O, _, false>(F64x8::zeros(simd)))
        } else {
            variant.boxed::<O, f64, true>(0.)
        }
    }

    fn row_kernel(variant: Variant<f64>, geometry: &Geometry) -> Boxed<f64> {
        with_vectors!(variant.simd_level, |simd| variant.boxed_rows(F64x4::zeros(simd), geometry))
    }
}

/// False for an x86-64 without AVX2. Few still use one, so it has few kernels.
const fn is_current<S: Simd>() -> bool {
    !cfg!(target_arch = "x86_64") || size_of::<S::f32s>() > 16
}

/// The forward passes of sums, products, recurrences, maxima and minima.
const fn is_common(signature: &Signature) -> bool {
    (signature.integers || signature.has_gain)
        && !signature.positions
        && !signature.needs_state_before
}

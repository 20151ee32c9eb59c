//! Running products with the bits of a loop, as Burn's own `cumprod` has them, in linear time.
//!
//! A loop that has overflowed or underflowed stays so, and it rounds to the tensor's own type at every
//! step. No parallel scan does either, so `install` gives each lane a unit.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::call::{Dims, Spec};
use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor;
use crate::gpu::device::tensor::{FlatTensor, buffer, element, order_of};
use crate::gpu::device::view::FlatView;

/// A longer lane takes several launches, since some drivers end a longer loop.
const STEPS_PER_LAUNCH: usize = 16384;

pub(crate) fn run(x: &CubeTensor, dims: Dims, spec: &Spec, limits: Limits) -> CubeTensor {
    let order = order_of(x, dims);
    let output = tensor::output(x, spec, &order);
    if spec.sizes().contains(&0) {
        return output;
    }
    let lanes = order.outer * order.inner;
    for first in (0..order.len).step_by(STEPS_PER_LAUNCH) {
        multiply_in_turn::launch(
            &x.client,
            limits.grid_of_units(lanes),
            cube_dim(),
            FlatTensor::new(x, &order).view(1),
            buffer(&output),
            lanes,
            order.len,
            order.inner,
            first,
            element(spec.dtype),
        );
    }
    output
}

#[cube(launch)]
fn multiply_in_turn<E: Numeric>(
    factors: &FlatView<E, Const<1>>,
    products: &mut [E],
    lanes: usize,
    len: usize,
    inner: usize,
    first: usize,
    #[define(E)] _element: ElemType,
) {
    if ABSOLUTE_POS < lanes {
        let origin = ABSOLUTE_POS / inner * len * inner + ABSOLUTE_POS % inner;
        let mut product = E::from_int(1);
        if first > 0 {
            product = products[origin + (first - 1) * inner];
        }
        for step in first..min(first + STEPS_PER_LAUNCH, len) {
            product *= factors.element(origin + step * inner);
            products[origin + step * inner] = product;
        }
    }
}

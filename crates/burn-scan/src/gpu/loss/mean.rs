//! The mean of the rows' losses, summed in a fixed order.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::algebra::dtype::MEAN_SCALE;
use crate::gpu::arithmetic::opaque::{is_infinite, opaque};
use crate::gpu::device::limits::{Limits, UNITS, cube_dim};
use crate::gpu::device::team::sum_team;
use crate::gpu::device::tensor::{buffer, element, scratch, sizes};

/// A term is a loss, that loss times [`MEAN_SCALE`], the number of rows that it counts, and padding. The
/// scaled sum would lose tiny losses, so it serves only if the plain one overflows.
pub(super) const TERM: usize = 4;
const TERMS_IN_CUBE: usize = 32 * UNITS;

/// Writes the mean to `loss`, and the number of rows that it counts to the end of `statistics`.
pub(super) fn run(
    mut terms: CubeTensor,
    mut count: usize,
    loss: &CubeTensor,
    statistics: &CubeTensor,
    limits: Limits,
) {
    loop {
        let cubes = count.div_ceil(TERMS_IN_CUBE).max(1);
        let sums = if cubes == 1 { loss.clone() } else { scratch(loss, TERM * cubes, loss.dtype) };
        sum_terms::launch(
            &loss.client,
            limits.grid(cubes),
            cube_dim(),
            buffer(&terms),
            buffer(&sums),
            buffer(statistics),
            count,
            sizes(statistics)[0] - 1,
            cubes == 1,
            element(loss.dtype),
        );
        if cubes == 1 {
            return;
        }
        (terms, count) = (sums, cubes);
    }
}

#[cube(launch)]
fn sum_terms<A: Float>(
    terms: &[Vector<A, Const<TERM>>],
    sums: &mut [A],
    statistics: &mut [A],
    count: usize,
    place_of_count: usize,
    #[comptime] is_last: bool,
    #[define(A)] _type: ElemType,
) {
    let (unit, first) = (UNIT_POS as usize, CUBE_POS * TERMS_IN_CUBE);
    let mut total = Vector::<A, Const<TERM>>::new(A::from_int(0));
    for at in range_stepped(first + unit, min(first + TERMS_IN_CUBE, count), UNITS) {
        total += terms[at];
    }
    let total = sum_team::<A, Const<TERM>>(total, UNITS);
    if unit == 0 {
        if is_last {
            let (sum, rows) = (total.extract(0usize), total.extract(2usize));
            let divisor = max(rows, A::from_int(1));
            let scaled =
                opaque::<A>(total.extract(1usize) / divisor) * A::new(comptime![1. / MEAN_SCALE]);
            sums[0] = select(is_infinite::<A>(sum), scaled, sum / divisor);
            statistics[place_of_count] = rows;
        } else if first < count {
            #[unroll]
            for field in 0..TERM {
                sums[CUBE_POS * TERM + field] = total.extract(field);
            }
        }
    }
}

//! The gradient of the edges' weights. A team of units takes the dot product of one edge and head.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::values::{Gathered, read_where_won};
use crate::algebra::dtype::accumulator;
use crate::gpu::arithmetic::float_bits::not_a_number;
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::device::limits::{Limits, UNITS, cube_dim};
use crate::gpu::device::team::{sum_team, team_and_member};
use crate::gpu::device::tensor::{FlatTensor, buffer, sequence, sizes, types};
use crate::gpu::device::view::FlatView;

/// A unit takes about so many vectors, which makes the team's barriers worth their cost.
const VECTORS_PER_UNIT: usize = 4;

/// The `upstream` gradient has so many `rows`, and all rows have this `width`.
pub(super) fn run(
    edges: &Gathered,
    [x, upstream]: [&FlatTensor; 2],
    rows: usize,
    width: usize,
    output: &CubeTensor,
    limits: Limits,
) {
    let Gathered { heads, vector, .. } = *edges;
    let (products, vectors_in_head) = (sizes(output)[0] * heads, width / heads / vector);
    let team = vectors_in_head.div_ceil(VECTORS_PER_UNIT).next_power_of_two().min(UNITS);
    dot_products::launch(
        &output.client,
        limits.grid(products.div_ceil(UNITS / team)),
        cube_dim(),
        vector,
        buffer(edges.ends),
        x.view(vector),
        upstream.view(vector),
        sequence(edges.winners.as_ref().map(|winners| winners.view(vector))),
        buffer(output),
        SizesLaunch::new(products, edges.rows, rows, heads, vectors_in_head),
        team,
        types([output.dtype, accumulator(output.dtype, output.dtype)]),
    );
}

#[derive(CubeType, CubeLaunch)]
struct Sizes {
    products: usize,
    nodes: usize,
    rows: usize,
    heads: usize,
    vectors_in_head: usize,
}

#[cube(launch)]
fn dot_products<E: Numeric, A: Float, N: Size>(
    ends: &[u32],
    x: &FlatView<E, N>,
    upstream: &FlatView<E, N>,
    winners: &Sequence<FlatView<i32, N>>,
    output: &mut [E],
    sizes: &Sizes,
    #[comptime] team: usize,
    #[define(E, A)] _types: [ElemType; 2],
) {
    let (product, member) = team_and_member(team);
    // A team past the end takes the dropped edge that follows the last.
    let edge = min(product, sizes.products) / sizes.heads;
    let (target, source) = (ends[2 * edge] as usize, ends[2 * edge + 1] as usize);
    let zeros = Vector::<A, N>::new(A::from_int(0));
    let mut sums = zeros;
    if target < sizes.rows && source < sizes.nodes {
        let (width, first) =
            (sizes.heads * sizes.vectors_in_head, product % sizes.heads * sizes.vectors_in_head);
        for column in range_stepped(first + member, first + sizes.vectors_in_head, team) {
            let gradient =
                read_where_won::<E, A, N>(upstream, winners, target * width + column, edge);
            let terms = gradient * Vector::cast_from(x.vector(source * width + column));
            // A column without a gradient adds nothing, even if `x` is infinite there.
            sums += select_many(gradient.equal(&zeros), zeros, terms);
        }
    }
    let mut sum = A::from_int(0);
    #[unroll]
    for part in 0..N::value() {
        sum += sums.extract(part);
    }
    let total = sum_team::<A, Const<1>>(Vector::new(sum), team).extract(0usize);
    if member == 0 && product < sizes.products {
        let is_bad = target > sizes.rows || source > sizes.nodes;
        output[product] = narrow::<A, E>(select(is_bad, not_a_number::<A>(), total));
    }
}

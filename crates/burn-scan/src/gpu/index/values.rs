//! Where a reduction finds the value of a sorted item: in a tensor of values, or at the other end of an edge.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::IndexJob;
use super::groups::{Column, Groups};
use super::total::Total;
use crate::algebra::dtype::accumulator;
use crate::call::Reduce;
use crate::gpu::arithmetic::opaque::opaque_vector;
use crate::gpu::arithmetic::poison::marker;
use crate::gpu::device::tensor::{FlatTensor, sequence};
use crate::gpu::device::view::FlatView;

/// An edge's value is a row of a table, where that edge has won, times its weights.
pub(super) struct Gathered<'a> {
    /// The [ends](super::edges) of the edges.
    pub ends: &'a CubeTensor,
    /// Whether the keys are found in the `ends`, and not in a sorted list of their own.
    pub has_no_keys: bool,
    /// The rows of the table.
    pub rows: usize,
    pub weights: Option<FlatTensor<'a>>,
    pub heads: usize,
    pub winners: Option<FlatTensor<'a>>,
    /// The columns that a unit takes at a time.
    pub vector: usize,
}

impl IndexJob<'_> {
    pub(super) fn bind_values<E: Numeric, N: Size>(
        &self,
        values: &FlatTensor,
        vector: usize,
    ) -> ValuesLaunch<E, N> {
        let (edges, dtype) = (self.edges.as_ref(), values.tensor.dtype);
        let (rows, heads) = edges.map_or((self.items, 1), |edges| (edges.rows, edges.heads));
        ValuesLaunch::new(
            values.view(vector),
            rows,
            sequence(edges.and_then(|edges| Some(edges.weights.as_ref()?.view(1)))),
            heads,
            self.inner / vector / heads,
            sequence(edges.and_then(|edges| Some(edges.winners.as_ref()?.view(vector)))),
            marker(accumulator(dtype, dtype)),
        )
    }
}

#[derive(CubeType, CubeLaunch)]
pub(super) struct Values<E: Numeric, N: Size> {
    view: FlatView<E, N>,
    rows: usize,
    weights: Sequence<FlatView<E, Const<1>>>,
    heads: usize,
    vectors_in_head: usize,
    winners: Sequence<FlatView<i32, N>>,
    /// What an edge with a bad source reads.
    marker: InputScalar,
}

#[cube]
impl<E: Numeric, N: Size> Values<E, N> {
    /// The value of sorted entry `at`.
    pub fn get<A: Numeric>(
        &self,
        groups: &Groups,
        at: usize,
        column: &Column,
        #[comptime] reduce: Reduce,
    ) -> Total<A, N> {
        let item = groups.item(at);
        if groups.ends.len().comptime() == 0 {
            Total::<A, N>::of_item::<E>(
                self.view.vector(groups.flat(column, item, self.rows)),
                item,
                reduce,
            )
        } else {
            let row = groups.ends[0usize][2 * item + 1] as usize;
            let mut value = Vector::<A, N>::new(self.marker.get::<A>());
            if row < self.rows {
                value = read_where_won::<E, A, N>(
                    &self.view,
                    &self.winners,
                    row * groups.inner + column.place,
                    item,
                );
            }
            if self.weights.len().comptime() > 0 {
                let weight = self.weights[0usize]
                    .element(item * self.heads + column.place / self.vectors_in_head);
                // A compiler could otherwise join the product to the sum, and round once where the CPU rounds twice.
                value = opaque_vector(value * Vector::new(A::cast_from(weight)));
            }
            Total::<A, N>::of_item::<A>(value, item, reduce)
        }
    }
}

/// A vector of the `table`. With `winners`, it is zero where `item` has not won.
#[cube]
pub(super) fn read_where_won<E: Numeric, A: Numeric, N: Size>(
    table: &FlatView<E, N>,
    winners: &Sequence<FlatView<i32, N>>,
    flat: usize,
    item: usize,
) -> Vector<A, N> {
    let mut value = Vector::<A, N>::cast_from(table.vector(flat));
    if winners.len().comptime() > 0 {
        let has_won = winners[0usize].vector(flat).equal(&Vector::new(item as i32 + 1));
        value = select_many(has_won, value, Vector::new(A::from_int(0)));
    }
    value
}

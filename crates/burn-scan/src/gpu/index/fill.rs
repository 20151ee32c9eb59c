//! Sets a new table to a copy of another, or to zeros.

use cubecl::prelude::*;

use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor::{FlatTensor, buffer, element, sequence, vector_dividing};
use crate::gpu::device::view::{FlatView, FlatViewLaunch};

pub(crate) struct Fill<'a> {
    pub table: Option<&'a FlatTensor<'a>>,
    /// Dense.
    pub output: &'a FlatTensor<'a>,
}

impl<'a> Fill<'a> {
    /// A copy of `table`, or without one zeros.
    pub fn copy(table: Option<&'a FlatTensor<'a>>, output: &'a FlatTensor<'a>) -> Self {
        Self { table, output }
    }

    pub fn vector(&self) -> usize {
        vector_dividing(self.table.unwrap_or(self.output).vector(), &[self.output.elements()])
    }

    pub fn units(&self) -> usize {
        self.output.elements() / self.vector()
    }

    pub fn bind_table<E: Numeric, N: Size>(&self) -> Option<FlatViewLaunch<E, N>> {
        self.table.map(|table| table.view(self.vector()))
    }

    pub fn run(&self, limits: Limits) {
        // SAFETY: a unit reads and writes its own vector, if it has one.
        unsafe {
            fill_table::launch_unchecked(
                &self.output.tensor.client,
                limits.grid_of_units(self.units()),
                cube_dim(),
                self.vector(),
                sequence(self.bind_table()),
                buffer(self.output.tensor),
                self.units(),
                element(self.output.tensor.dtype),
            );
        }
    }
}

#[cube]
pub(super) fn fill_vector<E: Numeric, N: Size>(
    table: &Sequence<FlatView<E, N>>,
    output: &mut [Vector<E, N>],
    at: usize,
) {
    if table.len().comptime() > 0 {
        output[at] = table[0usize].vector(at);
    } else {
        output[at] = Vector::new(E::from_int(0));
    }
}

#[cube(launch_unchecked)]
fn fill_table<E: Numeric, N: Size>(
    table: &Sequence<FlatView<E, N>>,
    output: &mut [Vector<E, N>],
    vectors: usize,
    #[define(E)] _element: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        fill_vector::<E, N>(table, output, ABSOLUTE_POS);
    }
}

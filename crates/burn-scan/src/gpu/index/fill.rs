//! Sets a new table to a copy of another, or to zeros.

use cubecl::prelude::*;

use crate::gpu::limits::{Limits, cube_dim};
use crate::gpu::tensor::{FlatTensor, buffer, element, sequence, vector_dividing};
use crate::gpu::view::FlatView;

pub(super) struct Fill<'a> {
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

    pub fn bind<E: Numeric, N: Size>(&self) -> FillerLaunch<E, N> {
        let table = sequence(self.table.map(|table| table.view(self.vector())));
        FillerLaunch::new(table, buffer(self.output.tensor), self.units())
    }

    pub fn run(&self, limits: Limits) {
        // SAFETY: a unit reads and writes its own vector, if it has one.
        unsafe {
            fill_table::launch_unchecked(
                &self.output.tensor.client,
                limits.grid_of_units(self.units()),
                cube_dim(),
                self.vector(),
                self.bind(),
                element(self.output.tensor.dtype),
            );
        }
    }
}

/// The kernel's side of a [`Fill`].
#[derive(CubeType, CubeLaunch)]
pub(super) struct Filler<E: Numeric, N: Size> {
    table: Sequence<FlatView<E, N>>,
    output: Box<[Vector<E, N>]>,
    vectors: usize,
}

#[cube]
impl<E: Numeric, N: Size> Filler<E, N> {
    pub fn fill(&mut self, at: usize) {
        if at < self.vectors {
            if self.table.len().comptime() > 0 {
                self.output[at] = self.table[0usize].vector(at);
            } else {
                self.output[at] = Vector::new(E::from_int(0));
            }
        }
    }
}

#[cube(launch_unchecked)]
fn fill_table<E: Numeric, N: Size>(filler: &mut Filler<E, N>, #[define(E)] _element: ElemType) {
    filler.fill(ABSOLUTE_POS);
}

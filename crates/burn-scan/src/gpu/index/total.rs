//! The arithmetic of a reduction at indices, from a row's first value to its result.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::mean;
use crate::algebra::dtype::accumulator;
use crate::call::{Reduce, Reduction};
use crate::gpu::arithmetic::opaque::{is_nan, opaque_vector};
use crate::gpu::arithmetic::poison::marker;
use crate::gpu::arithmetic::rounding::narrow_vector;
use crate::gpu::device::tensor::{FlatTensor, buffer, sequence};
use crate::gpu::device::view::FlatView;

/// The winner of a total that has had no value.
const NONE: i32 = -1;

/// Some values reduced. Only a [mean] uses the spills, and only a reduction that selects the winners.
#[derive(CubeType, CubeTypeMut)]
pub(super) struct Total<A: Numeric, N: Size> {
    pub values: Vector<A, N>,
    pub spills: Vector<A, N>,
    pub winners: Vector<i32, N>,
}

#[cube]
impl<A: Numeric, N: Size> Total<A, N> {
    pub fn empty() -> Total<A, N> {
        let zeros = Vector::new(A::from_int(0));
        Total::<A, N> { values: zeros, spills: zeros, winners: Vector::new(NONE) }
    }

    pub fn of_item<E: Numeric>(
        values: Vector<E, N>,
        item: usize,
        #[comptime] reduce: Reduce,
    ) -> Total<A, N> {
        Total::<A, N>::of_one::<E>(values, item as i32 + 1, reduce)
    }

    fn of_one<E: Numeric>(
        given: Vector<E, N>,
        winner: i32,
        #[comptime] reduce: Reduce,
    ) -> Total<A, N> {
        let winners = Vector::new(winner);
        if comptime![reduce == Reduce::Mean] {
            let (values, spills) = mean::term::<E, A, N>(given);
            Total::<A, N> { values, spills, winners }
        } else {
            Total::<A, N> {
                values: Vector::cast_from(given),
                spills: Vector::new(A::from_int(0)),
                winners,
            }
        }
    }

    pub fn absorb(&mut self, later: &Total<A, N>, #[comptime] reduce: Reduce) {
        if comptime![!reduce.selects()] {
            self.values = opaque_vector(self.values + later.values);
            if comptime![reduce == Reduce::Mean] {
                self.spills += later.spills + mean::carry(self.values, later.values);
            }
        } else if comptime![reduce == Reduce::Last] {
            self.values = later.values;
            self.winners = later.winners;
        } else {
            // CubeCL cannot compile a variable of 8 Booleans, so each part is chosen on its own.
            #[unroll]
            for part in 0..N::value() {
                let (holder, value) = (self.values.extract(part), later.values.extract(part));
                let is_better = if comptime![reduce == Reduce::Max] {
                    value >= holder
                } else {
                    value <= holder
                };
                let beats = is_nan::<A>(value) || (is_better && !is_nan::<A>(holder));
                let wins = self.winners.extract(part) == NONE || beats;
                self.values.insert(part, select(wins, value, holder));
                self.winners.insert(
                    part,
                    select(wins, later.winners.extract(part), self.winners.extract(part)),
                );
            }
        }
    }
}

/// What a reduction writes to.
pub(super) struct Target<'a> {
    pub table: &'a FlatTensor<'a>,
    /// Dense, and zeros so far.
    pub winners: Option<&'a CubeTensor>,
    pub reduction: Reduction,
}

impl Target<'_> {
    pub fn accumulator(&self) -> DType {
        let dtype = self.table.tensor.dtype;
        match (self.reduction.reduce, accumulator(dtype, dtype)) {
            (Reduce::Mean, DType::I32) => DType::U32,
            (Reduce::Mean, DType::I64) => DType::U64,
            (_, wide) => wide,
        }
    }

    pub fn bind<E: Numeric, N: Size>(&self, vector: usize) -> TableLaunch<E, N> {
        let Reduction { reduce, include_self } = self.reduction;
        let winners = sequence(self.winners.map(buffer));
        TableLaunch::new(
            self.table.view(vector),
            winners,
            marker(self.table.tensor.dtype),
            reduce,
            include_self,
        )
    }
}

/// The kernel's side of a [`Target`].
#[derive(CubeType, CubeLaunch)]
pub(super) struct Table<E: Numeric, N: Size> {
    view: FlatView<E, N>,
    winners: Sequence<Box<[Vector<i32, N>]>>,
    marker: InputScalar,
    #[cube(comptime)]
    pub reduce: Reduce,
    #[cube(comptime)]
    include_self: bool,
}

#[cube]
impl<E: Numeric, N: Size> Table<E, N> {
    pub fn start<A: Numeric>(&self, flat: usize) -> Total<A, N> {
        if comptime![self.include_self] {
            Total::<A, N>::of_one::<E>(self.view.vector(flat), 0i32, self.reduce)
        } else {
            Total::<A, N>::empty()
        }
    }

    pub fn poison(&mut self, flat: usize) {
        let offset = self.view.offset(flat);
        self.view.data[offset] = Vector::new(self.marker.get::<E>());
    }

    /// `count` values have named this place.
    pub fn finish<A: Numeric>(&mut self, flat: usize, total: &Total<A, N>, count: usize) {
        let mut result = total.values;
        if comptime![self.reduce == Reduce::Mean] {
            let terms = count + comptime![self.include_self as usize];
            result = mean::divide::<E, A, N>(total.values, total.spills, terms);
        }
        let offset = self.view.offset(flat);
        self.view.data[offset] = narrow_vector::<A, E, N>(result);
        if self.winners.len().comptime() > 0 {
            self.winners.index_mut(0usize)[flat] = total.winners;
        }
    }
}

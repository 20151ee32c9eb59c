//! The arithmetic of a reduction at indices, from a row's first value to its result.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::call::{Reduce, Reduction};
use crate::gpu::opaque::{is_nan, opaque_vector};
use crate::gpu::tensor::{FlatTensor, buffer, sequence};
use crate::gpu::view::FlatView;

/// The winner of a total that has had no value.
const NONE: i32 = -1;

/// Some values reduced. Only a reduction that selects uses the winners.
#[derive(CubeType, CubeTypeMut)]
pub(super) struct Total<A: Numeric, N: Size> {
    pub values: Vector<A, N>,
    pub winners: Vector<i32, N>,
}

#[cube]
impl<A: Numeric, N: Size> Total<A, N> {
    pub fn empty() -> Total<A, N> {
        Total::<A, N> { values: Vector::new(A::from_int(0)), winners: Vector::new(NONE) }
    }

    pub fn of_item<E: Numeric>(values: Vector<E, N>, item: usize) -> Total<A, N> {
        Total::<A, N> { values: Vector::cast_from(values), winners: Vector::new(item as i32 + 1) }
    }

    pub fn absorb(&mut self, later: &Total<A, N>, #[comptime] reduce: Reduce) {
        if comptime![!reduce.selects()] {
            self.values = opaque_vector(self.values + later.values);
        } else if comptime![reduce == Reduce::Last] {
            self.values = later.values;
            self.winners = later.winners;
        } else {
            let mut wins = self.winners.equal(&Vector::new(NONE));
            #[unroll]
            for part in 0..N::value() {
                let (holder, value) = (self.values.extract(part), later.values.extract(part));
                let is_better = if comptime![reduce == Reduce::Max] {
                    value >= holder
                } else {
                    value <= holder
                };
                let beats = is_nan::<A>(value) || (is_better && !is_nan::<A>(holder));
                wins.insert(part, wins.extract(part) || beats);
            }
            self.values = select_many(wins, later.values, self.values);
            self.winners = select_many(wins, later.winners, self.winners);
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
    pub fn bind<E: Numeric, N: Size>(&self, vector: usize) -> TableLaunch<E, N> {
        let Reduction { reduce, include_self } = self.reduction;
        let winners = sequence(self.winners.map(buffer));
        TableLaunch::new(self.table.view(vector), winners, reduce, include_self)
    }
}

/// The kernel's side of a [`Target`].
#[derive(CubeType, CubeLaunch)]
pub(super) struct Table<E: Numeric, N: Size> {
    view: FlatView<E, N>,
    winners: Sequence<Box<[Vector<i32, N>]>>,
    #[cube(comptime)]
    pub reduce: Reduce,
    #[cube(comptime)]
    include_self: bool,
}

#[cube]
impl<E: Numeric, N: Size> Table<E, N> {
    pub fn start<A: Numeric>(&self, flat: usize) -> Total<A, N> {
        if comptime![self.include_self] {
            let values = Vector::cast_from(self.view.vector(flat));
            Total::<A, N> { values, winners: Vector::new(0i32) }
        } else {
            Total::<A, N>::empty()
        }
    }

    /// `count` values have named this place.
    pub fn finish<A: Numeric>(&mut self, flat: usize, total: &Total<A, N>, count: usize) {
        let mut result = total.values;
        if comptime![self.reduce == Reduce::Mean] {
            let count = Vector::new(A::cast_from(count + comptime![self.include_self as usize]));
            result = total.values / count;
            let element = elem_type_of::<A>();
            if comptime![!element.is_float()] {
                result -= Vector::cast_from((result * count).greater_than(&total.values));
            }
        }
        let offset = self.view.offset(flat);
        self.view.data[offset] = Vector::cast_from(result);
        if self.winners.len().comptime() > 0 {
            self.winners.index_mut(0usize)[flat] = total.winners;
        }
    }
}

//! The lanes that are sorted, and unsigned keys that have the order of their elements.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::algebra::dtype::accumulator;
use crate::call::SortCall;
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tensor::{FlatTensor, sizes, vector_dividing};
use crate::gpu::device::view::FlatView;

pub(super) struct SortJob<'a> {
    pub call: &'a SortCall,
    pub x: &'a CubeTensor,
    /// How many lanes there are, and how long each is.
    pub count: usize,
    pub len: usize,
    pub limits: Limits,
}

impl SortJob<'_> {
    /// The most elements of a lane that a unit can load at once.
    pub fn vector(&self) -> usize {
        vector_dividing(FlatTensor::rows(self.x, sizes(self.x)).vector_up_to(4), &[self.len])
    }

    /// Also gives the types `E` and `A`. A key is made from the element as an `A`.
    pub fn bind<E: Numeric, N: Size>(&self, vector: usize) -> (LanesLaunch<E, N>, [DType; 2]) {
        let (x, flip) = (self.x, if self.call.descending { u32::MAX } else { 0 });
        let lanes = LanesLaunch::new(
            FlatTensor::rows(x, sizes(x)).view(vector),
            self.count,
            self.len,
            self.call.k,
            flip,
        );
        (lanes, [x.dtype, accumulator(x.dtype, x.dtype)])
    }
}

#[derive(CubeType, CubeLaunch)]
pub(super) struct Lanes<E: Numeric, N: Size> {
    x: FlatView<E, N>,
    pub count: usize,
    pub len: usize,
    pub k: usize,
    /// All ones for a descending order.
    flip: u32,
}

/// An element's key and its position. Only a type of 64 bits has a `low` word that varies.
#[derive(CubeType)]
pub(in crate::gpu) struct Ranked {
    pub high: u32,
    pub low: u32,
    pub position: u32,
}

#[cube]
impl Ranked {
    pub fn precedes(&self, other: &Ranked) -> bool {
        let by_position = self.position < other.position;
        select(
            self.high == other.high,
            select(self.low == other.low, by_position, self.low < other.low),
            self.high < other.high,
        )
    }
}

#[cube]
impl<E: Numeric, N: Size> Lanes<E, N> {
    pub fn element(&self, lane: usize, position: usize) -> E {
        self.x.element(lane * self.len + position)
    }

    /// Of each element in the vector that begins at `position`.
    pub fn rank_vector<A: Numeric>(&self, lane: usize, position: usize) -> Sequence<Ranked> {
        let (values, mut ranked) =
            (self.x.vector((lane * self.len + position) / N::value()), Sequence::new());
        #[unroll]
        for slot in 0..N::value() {
            ranked.push(self.rank::<A>(A::cast_from(values.extract(slot)), position + slot));
        }
        ranked
    }

    /// Both zeros have one key, and every NaN has the greatest.
    fn rank<A: Numeric>(&self, value: A, position: usize) -> Ranked {
        let element = elem_type_of::<A>();
        let (is_wide, sign) = (comptime![element.size() == 8], comptime![1u32 << 31]);
        let mut high = if is_wide {
            u32::cast_from(u64::reinterpret(value) / comptime![1u64 << 32])
        } else {
            u32::reinterpret(value)
        };
        let mut low = 0u32;
        if is_wide {
            low = u32::cast_from(u64::reinterpret(value) % comptime![1u64 << 32]);
        }
        if comptime![element.is_float()] {
            let infinity = comptime![if is_wide {
                (f64::INFINITY.to_bits() >> 32) as u32
            } else {
                f32::INFINITY.to_bits()
            }];
            let (magnitude, has_low) = (high & comptime![!sign], u32::cast_from(low != 0));
            let is_nan = magnitude + has_low > infinity;
            // The two words are subtracted as one number.
            low = select(is_nan, 0u32, select(high >= sign, 0u32 - low, low));
            high = select(
                is_nan,
                u32::MAX,
                select(high >= sign, sign - magnitude - has_low, sign + magnitude),
            );
        } else if comptime![element.is_signed_int()] {
            high ^= sign;
        }
        if is_wide {
            low ^= self.flip;
        }
        Ranked { high: high ^ self.flip, low, position: position as u32 }
    }
}

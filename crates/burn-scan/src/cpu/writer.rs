//! Writing accumulators to an output of any type by flat index.

use std::marker::PhantomData;

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::convert::{Converter, position_writer, writer};
use super::number::Accumulator;
use super::output::Output;

pub(super) struct Writer<'a, V> {
    output: &'a Output<'a>,
    converter: Converter,
    /// Stored as the accumulator's type.
    native: bool,
    simd_level: Level,
    accumulator: PhantomData<V>,
}

impl<'a, V: Accumulator> Writer<'a, V> {
    /// `stored` is the output's dtype.
    pub fn new(output: &'a Output, stored: DType, simd_level: Level) -> Self {
        let (converter, native) = (writer::<V>(stored), stored == V::DTYPE);
        Self { output, converter, native, simd_level, accumulator: PhantomData }
    }

    pub fn of_positions(output: &'a Output, stored: DType, simd_level: Level) -> Self {
        let converter = position_writer::<V>(stored);
        Self { output, converter, native: false, simd_level, accumulator: PhantomData }
    }

    /// Where the elements lie, if they need no conversion.
    pub fn address(&self, flat: usize, count: usize) -> Option<*mut V> {
        self.native.then(|| self.output.part(flat, count))
    }

    /// # Safety
    ///
    /// No other thread may be using these elements.
    pub unsafe fn write(&self, flat: usize, from: &[V]) {
        let to = self.output.part(flat, from.len());
        // SAFETY: `part` checked the range, and the caller vouches for the rest.
        unsafe { (self.converter)(self.simd_level, from.as_ptr().cast(), 1, to, from.len()) }
    }
}

//! Writing accumulators to an output of any type by flat index.

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::convert::{WriteRun, position_writer, writer};
use super::grid::OutputGrid;
use super::number::Accumulator;
use super::output::Output;

pub(super) struct Writer<'a, V> {
    output: &'a Output<'a>,
    write_run: WriteRun<V>,
    needs_conversion: bool,
    simd_level: Level,
}

impl<'a, V: Accumulator> Writer<'a, V> {
    /// `stored` is the output's dtype.
    pub fn new(output: &'a Output, stored: DType, simd_level: Level) -> Self {
        Self { output, write_run: writer(stored), needs_conversion: stored != V::DTYPE, simd_level }
    }

    pub fn of_positions(output: &'a Output, stored: DType, simd_level: Level) -> Self {
        Self { output, write_run: position_writer(stored), needs_conversion: true, simd_level }
    }

    /// Runs of flat indices that are `pitch` apart, if they need no conversion.
    ///
    /// # Safety
    ///
    /// No other thread may use these elements while the grid lives.
    pub unsafe fn grid(
        &self,
        flat: usize,
        size: [usize; 2],
        pitch: isize,
    ) -> Option<OutputGrid<'a, V>> {
        if self.needs_conversion {
            return None;
        }
        let [rows, columns] = size;
        let last = flat.strict_add_signed((rows - 1) as isize * pitch);
        let [first, _] = [flat, last].map(|flat| self.output.part(flat, columns));
        // SAFETY: `part` checked the first run and the last, and the caller vouches for the rest.
        Some(unsafe { OutputGrid::from_raw(first, size, pitch) })
    }

    /// # Safety
    ///
    /// No other thread may be using these elements.
    pub unsafe fn write(&self, flat: usize, from: &[V]) {
        // SAFETY: the caller vouches for the elements, and the function was made for this output's type.
        unsafe { (self.write_run)(self.simd_level, from, self.output, flat) }
    }
}

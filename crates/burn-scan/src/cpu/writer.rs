//! Writing accumulators to an output of any type by flat index.

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::View;
use super::convert::{WriteRun, position_writer, writer};
use super::grid::OutputGrid;
use super::number::Accumulator;
use super::output::{Finished, Output};
use crate::call::Spec;
use crate::call::layout::DimOrder;
use crate::call::refusal::Result;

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

    /// The address of the output, and the size of its elements.
    pub fn memory(&self) -> (usize, usize) {
        self.output.memory()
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

/// Makes outputs, and has `work` write them. They are row-major, unless the first is given an `order`. `reused`
/// may give the place of an output, and the first input, whose memory that output takes if it can.
///
/// # Safety
///
/// `work` must write every element, and must not read a part of a reused input once it has written that part.
pub(super) unsafe fn write_outputs<V: Accumulator>(
    specs: &[Spec],
    order: Option<&DimOrder>,
    reused: Option<(usize, &View)>,
    simd_level: Level,
    work: impl FnOnce(&[Writer<V>]),
) -> Result<Vec<Finished>> {
    let output = |(place, spec): (usize, &Spec)| {
        let order =
            order.filter(|_| place == 0).cloned().unwrap_or_else(|| DimOrder::rows(spec.sizes()));
        let input = reused.filter(|reused| reused.0 == place);
        input
            .and_then(|(_, input)| Output::over(input, spec, &order))
            .map_or_else(|| Output::new(spec, &order), Ok)
    };
    let outputs: Vec<Output> = specs.iter().enumerate().map(output).collect::<Result<_>>()?;
    work(&Vec::from_iter(
        outputs.iter().zip(specs).map(|(output, spec)| Writer::new(output, spec.dtype, simd_level)),
    ));
    // SAFETY: the caller vouches that they are written.
    Ok(outputs.into_iter().map(|output| unsafe { output.assume_written() }).collect())
}

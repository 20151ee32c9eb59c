//! Writing accumulators to an output of any type by flat index.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use burn_core::tensor::DType;
use fearless_simd::Level;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::grid::OutputGrid;
use super::output::{Finished, Output};
use super::scratch;
use crate::call::Spec;
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::Result;
use crate::cpu::simd::number::{Accumulator, Number};
use crate::cpu::{View, vectorized, with_number};

pub(crate) struct Writer<'a, V> {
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

/// The initialised `sums`, which are of type `A`, as an output of `spec`. If they must be converted, that output
/// takes the place of `reused` where it can.
pub(crate) fn narrowed<A: Accumulator>(
    mut sums: Output,
    spec: &Spec,
    reused: Option<&View>,
    order: &DimOrder,
    simd_level: Level,
) -> Result<Finished> {
    if spec.dtype == A::DTYPE {
        return Ok(sums.finish());
    }
    let reused = reused.and_then(|input| Output::over(input, spec, order));
    let output = reused.map_or_else(|| Output::new(spec, order), Ok)?;
    assert_eq!(sums.elements, output.elements);
    // SAFETY: no other thread is at work, and there is a sum for every element.
    unsafe {
        Writer::<A>::new(&output, spec.dtype, simd_level).write(0, sums.elements_mut());
        Ok(output.assume_written())
    }
}

/// Some columns of some rows of an output whose rows have `pitch` elements.
#[derive(Clone)]
pub(crate) struct Region {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub pitch: usize,
}

impl Region {
    /// Columns that come in groups of `width`, such as the values of a head. It has those `groups` of `all`.
    pub fn of_groups(rows: Range<usize>, groups: Range<usize>, all: usize, width: usize) -> Self {
        Self { rows, columns: groups.start * width..groups.end * width, pitch: all * width }
    }
}

/// The part of an output that one task owns. A write outside it panics.
pub(crate) struct RowWriter<'a, V> {
    writer: &'a Writer<'a, V>,
    region: Region,
    /// Keeps it on one thread.
    thread: PhantomData<*const ()>,
}

impl<'a, V: Accumulator> RowWriter<'a, V> {
    /// # Safety
    ///
    /// No other thread may use the region while the result lives, and no slice may borrow it during a write.
    pub unsafe fn new((writer, region): (&'a Writer<'a, V>, Region)) -> Self {
        Self { writer, region, thread: PhantomData }
    }

    /// Writes the region's columns of a row, from the first of the `values`.
    #[inline(always)]
    pub fn write(&self, row: usize, values: &[V]) {
        self.write_from(row, self.region.columns.start, &values[..self.region.columns.len()]);
    }

    #[inline(always)]
    pub fn write_from(&self, row: usize, column: usize, values: &[V]) {
        let Region { rows, columns, pitch } = &self.region;
        assert!(
            rows.contains(&row) && columns.start <= column && column + values.len() <= columns.end
        );
        // SAFETY: the elements lie in the region, as was just asserted.
        unsafe { self.writer.write(row * pitch + column, values) };
    }
}

/// Makes outputs, and has `work` write them. They are row-major, unless the first is given an `order`. `reused`
/// may give the place of an output, and the first input, whose memory that output takes if it can.
///
/// # Safety
///
/// `work` must write every element, and must not read a part of a reused input once it has written that part.
pub(crate) unsafe fn write_outputs<V: Accumulator>(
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

/// Writes a slice to an output of the type that the function was made for, from element `flat` on.
///
/// # Safety
///
/// No other thread may be using those elements.
type WriteRun<V> = unsafe fn(Level, from: &[V], to: &Output, flat: usize);

fn writer<V: Accumulator>(stored: DType) -> WriteRun<V> {
    with_number!(stored, |Stored| if const { Stored::FLOAT == V::FLOAT } {
        write::<V, Stored, false>
    } else {
        unreachable!("floats stay floats, and integers integers")
    })
}

fn position_writer<V: Accumulator>(stored: DType) -> WriteRun<V> {
    match stored {
        DType::I64 => write::<V, i64, true>,
        _ => write::<V, i32, true>,
    }
}

/// # Safety
///
/// As for [`WriteRun`].
unsafe fn write<From: Accumulator, To: Number, const POSITIONS: bool>(
    simd_level: Level,
    from: &[From],
    output: &Output,
    flat: usize,
) {
    // SAFETY: the caller vouches for these elements.
    let to: &mut [MaybeUninit<To>] = unsafe { output.slice(flat, from.len()) };
    if !POSITIONS && From::DTYPE == To::DTYPE {
        to.write_copy_of_slice(bytemuck::cast_slice(from));
        return;
    }
    vectorized(
        simd_level,
        #[inline(always)]
        || match (From::DTYPE, To::DTYPE) {
            (DType::F32, DType::F16) => {
                let to = bytemuck::cast_slice_mut::<_, f16>(scratch::fill_with_zeros(to));
                to.convert_from_f32_slice(bytemuck::cast_slice(from));
            }
            _ => to.iter_mut().zip(from).for_each(|(to, from)| {
                to.write(if POSITIONS { from.position().cast() } else { from.cast() });
            }),
        },
    );
}

#[test]
fn a_write_outside_its_region_panics() {
    let spec = Spec { shape: [4, 6].into(), dtype: DType::F32 };
    let output = Output::zeroed(&spec, &DimOrder::rows(&[4, 6])).expect("room");
    let writer = Writer::<f32>::new(&output, spec.dtype, Level::new());
    let rows = RowWriter {
        writer: &writer,
        region: Region::of_groups(1..3, 1..2, 3, 2),
        thread: PhantomData,
    };
    let writes = |row: usize, column: usize| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            rows.write_from(row, column, &[1.; 2])
        }))
        .is_ok()
    };
    assert_eq!(
        [writes(2, 2), writes(0, 2), writes(3, 2), writes(2, 1), writes(2, 3)],
        [true, false, false, false, false]
    );
}

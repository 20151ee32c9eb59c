//! Rows of memory with checked bounds, which vectors are loaded from and stored to.
//!
//! A slice cannot serve here. The rows of one thread may lie between those of another, a scan in place
//! reads and writes the same elements, and a new output is not initialised.

use std::marker::PhantomData;
use std::ops::Range;

use crate::cpu::simd::number::Number;
use crate::cpu::simd::vector::Vector;

/// `rows` runs of `columns` adjacent elements, each `pitch` elements after the one before.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a, T, const WRITES: bool = false> {
    first: *mut T,
    rows: usize,
    columns: usize,
    pitch: isize,
    borrow: PhantomData<&'a [T]>,
}

/// A grid that can be written, and cannot be read.
pub(crate) type OutputGrid<'a, T> = Grid<'a, T, true>;

impl<'a, T: Number, const WRITES: bool> Grid<'a, T, WRITES> {
    /// # Safety
    ///
    /// During `'a`, the elements must be valid to write if `WRITES`, and otherwise to read. Only grids
    /// of this thread may write them, and if `WRITES`, only those may read them.
    pub unsafe fn from_raw(first: *mut T, [rows, columns]: [usize; 2], pitch: isize) -> Self {
        Self { first, rows, columns, pitch, borrow: PhantomData }
    }

    /// The caller's borrow of the `len` elements at `first` must last for `'a`.
    #[inline(always)]
    fn within(first: *mut T, len: usize, [rows, columns]: [usize; 2], pitch: usize) -> Self {
        let end = rows.saturating_sub(1).saturating_mul(pitch).saturating_add(columns);
        assert!(end <= len);
        Self { first, rows, columns, pitch: pitch as isize, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn size(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// These rows and columns alone. Within a loop over that size, the compiler drops the other checks.
    #[inline(always)]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(columns.start <= columns.end && columns.end <= self.columns);
        let first = self.address(rows.start, columns.start);
        Self { first, rows: rows.end - rows.start, columns: columns.end - columns.start, ..self }
    }

    /// The rows from the last to the first if `reverse` is set.
    #[inline(always)]
    pub fn reversed_if(self, reverse: bool) -> Self {
        match reverse && self.rows > 0 {
            true => Self { first: self.address(self.rows - 1, 0), pitch: -self.pitch, ..self },
            false => self,
        }
    }

    /// Cuts a single column of adjacent elements into rows of `len`, and drops what is left over. The
    /// rows keep the column's direction, but each row runs in the order of memory.
    #[inline(always)]
    pub fn cut_into(self, len: usize) -> Self {
        assert!(self.columns == 1 && (self.pitch.abs() == 1 || self.rows <= 1));
        let direction = if self.pitch < 0 { -1 } else { 1 };
        let first = self.first.wrapping_sub(if self.pitch < 0 { len - 1 } else { 0 });
        Self { first, rows: self.rows / len, columns: len, pitch: direction * len as isize, ..self }
    }

    /// The same bits as another type.
    #[inline(always)]
    pub fn cast<U: Number>(self) -> Grid<'a, U, WRITES> {
        assert!(size_of::<T>() == size_of::<U>() && align_of::<T>() == align_of::<U>());
        let Self { first, rows, columns, pitch, .. } = self;
        Grid { first: first.cast(), rows, columns, pitch, borrow: PhantomData }
    }

    #[inline(always)]
    fn address(&self, row: usize, column: usize) -> *mut T {
        self.first.wrapping_offset(row as isize * self.pitch).wrapping_add(column)
    }

    /// The address of an `A`, once it is known to lie within a row.
    #[inline(always)]
    fn checked<A>(&self, row: usize, column: usize) -> *mut A {
        let len = const { size_of::<A>().div_ceil(size_of::<T>()) };
        assert!(row < self.rows && len <= self.columns && column <= self.columns - len);
        self.address(row, column).cast()
    }
}

impl<'a, T: Number> Grid<'a, T> {
    /// With a `pitch` of 0, every row is the same.
    #[inline(always)]
    pub fn of(values: &'a [T], size: [usize; 2], pitch: usize) -> Self {
        Self::within(values.as_ptr().cast_mut(), values.len(), size, pitch)
    }

    /// Reads a number, or an array of them.
    #[inline(always)]
    pub fn read<A: bytemuck::Pod>(&self, row: usize, column: usize) -> A {
        // SAFETY: it was checked to lie in the grid, whose elements can be read. Any bits are an `A`.
        unsafe { self.checked::<A>(row, column).read_unaligned() }
    }

    #[inline(always)]
    pub fn load<V: Vector<Element = T>>(&self, like: V, row: usize, column: usize) -> V {
        like.with_array(self.read(row, column))
    }
}

impl<'a, T: Number> OutputGrid<'a, T> {
    /// A grid that reads `values`, and one that writes them.
    #[inline(always)]
    pub fn both(values: &'a mut [T], size: [usize; 2], pitch: usize) -> (Grid<'a, T>, Self) {
        let (first, len) = (values.as_mut_ptr(), values.len());
        (Grid::within(first, len, size, pitch), Self::within(first, len, size, pitch))
    }

    /// Writes a number, or an array of them.
    #[inline(always)]
    pub fn write<A: bytemuck::Pod>(&self, row: usize, column: usize, values: A) {
        // SAFETY: it was checked to lie in the grid, whose elements can be written. Any bits are a `T`.
        unsafe { self.checked::<A>(row, column).write_unaligned(values) }
    }
}

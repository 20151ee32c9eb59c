//! Reading a tensor of any strides and type by flat index.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU8, Ordering};

use burn_core::tensor::DType;
use fearless_simd::Level;

use super::convert::{ReadRun, copier, reader};
use super::grid::Grid;
use super::scratch;
use crate::call::shared::layout::{Axes, DimOrder};
use crate::call::shared::refusal::Result;
use crate::call::{SequenceModel, Spec};
use crate::cpu::simd::number::Number;

/// A borrowed tensor, every element of which lies in valid memory.
pub(crate) struct View<'a> {
    origin: *mut u8,
    pub(crate) spec: Spec,
    pub(crate) strides: Vec<isize>,
    writable: bool,
    pub(crate) access: Access,
    borrow: PhantomData<&'a mut [u8]>,
}

/// Keeps an input from being read through a [`Source`], whose slices may outlive it, and also changed through
/// the slices of an output that has taken its place.
#[derive(Default)]
pub(crate) struct Access(AtomicU8);

impl Access {
    pub const READ: u8 = 1;
    pub const CHANGE: u8 = 2;

    pub fn claim(&self, kind: u8) {
        let earlier = self.0.fetch_or(kind, Ordering::Relaxed);
        assert!(earlier | kind == kind, "an input is both borrowed and changed in place");
    }
}

impl<'a> View<'a> {
    /// # Safety
    ///
    /// Every element that `spec` and `strides` reach from `origin` must be initialised and aligned,
    /// and nothing else may write it during `'a`. If `writable`, nothing else may read it either.
    #[cfg(feature = "ndarray")]
    pub unsafe fn from_raw(
        origin: *mut u8,
        spec: Spec,
        strides: Vec<isize>,
        writable: bool,
    ) -> Self {
        Self { origin, spec, strides, writable, access: Access::default(), borrow: PhantomData }
    }

    /// A view whose first element is element `start` of `bytes`.
    pub fn of_bytes(bytes: &'a [u8], start: usize, spec: Spec, strides: Vec<isize>) -> Self {
        let offset = checked_origin(bytes, start, &spec, &strides);
        let origin = bytes.as_ptr().wrapping_add(offset).cast_mut();
        Self {
            origin,
            spec,
            strides,
            writable: false,
            access: Access::default(),
            borrow: PhantomData,
        }
    }

    pub fn of_unique_bytes(
        bytes: &'a mut [u8],
        start: usize,
        spec: Spec,
        strides: Vec<isize>,
    ) -> Self {
        let offset = checked_origin(bytes, start, &spec, &strides);
        let origin = bytes.as_mut_ptr().wrapping_add(offset);
        Self {
            origin,
            spec,
            strides,
            writable: true,
            access: Access::default(),
            borrow: PhantomData,
        }
    }

    /// The sizes of a sequence model's call on these `inputs`.
    pub(crate) fn sizes_of<M: SequenceModel>(call: &M, inputs: &[Self]) -> Result<M::Sizes> {
        Ok(call.describe_forward(&Vec::from_iter(inputs.iter().map(|view| view.spec.clone())))?.0)
    }

    /// Where to write over this tensor, if that is allowed and it is dense in `order`.
    pub(crate) fn overwritable(&self, order: &DimOrder) -> Option<*mut u8> {
        (self.writable && self.axes(order, self.spec.sizes()).is_dense()).then_some(self.origin)
    }

    fn axes(&self, order: &DimOrder, full: &[usize]) -> Axes {
        let sizes = self.spec.sizes();
        assert!(sizes.iter().zip(full).all(|(size, full)| size == full || *size == 1));
        order.axes(full, sizes, &self.strides)
    }

    /// The tensor broadcast to `full`, and converted to `V` as it is read.
    pub(crate) fn source<V: Number>(
        &self,
        order: &DimOrder,
        full: &[usize],
        simd_level: Level,
    ) -> Source<'_, V> {
        self.converted(self.axes(order, full), simd_level)
    }

    /// The same, in row-major order.
    pub(crate) fn rows<V: Number>(&self, full: &[usize], simd_level: Level) -> Source<'_, V> {
        self.source(&DimOrder::rows(full), full, simd_level)
    }

    /// The tensor's bits, as the `V` of the same size.
    pub(crate) fn bits<V: Number>(&self, order: &DimOrder, simd_level: Level) -> Source<'_, V> {
        assert_eq!(size_of::<V>(), self.spec.dtype.size());
        self.source_as(V::DTYPE, copier::<V>(), self.axes(order, self.spec.sizes()), simd_level)
    }

    /// A tensor of rank 1.
    pub(crate) fn list<V: Number>(&self, simd_level: Level) -> Source<'_, V> {
        let axes = Axes::line(self.spec.sizes()[0], self.strides[0]);
        self.converted(axes, simd_level)
    }

    /// The integers of a tensor of any rank, in row-major order and exactly as they are stored.
    pub(crate) fn integers(&self, simd_level: Level) -> impl ExactSizeIterator<Item = i128> {
        let (values, signed) =
            (self.rows::<i64>(self.spec.sizes(), simd_level).to_dense(), self.spec.dtype.is_int());
        (0..values.len()).map(move |at| {
            if signed { values[at].into() } else { values[at].cast_unsigned().into() }
        })
    }

    /// The lanes along the last dim, where they lie, for each place in `full`'s other dims.
    pub(crate) fn lanes<V: Number>(&self, full: &[usize], simd_level: Level) -> Lanes<'_, V> {
        let (sizes, last) = (self.spec.sizes(), full.len() - 1);
        assert!(sizes[..last].iter().zip(full).all(|(size, full)| size == full || *size == 1));
        assert!(V::DTYPE == self.spec.dtype && sizes[last] > 0);
        let starts = [&full[..last], &[1]].concat();
        let axes = DimOrder::rows(full).axes(&starts, sizes, &self.strides);
        let starts = self.source_as(V::DTYPE, copier::<V>(), axes, simd_level);
        Lanes { starts, len: sizes[last], stride: self.strides[last] }
    }

    fn converted<V: Number>(&self, axes: Axes, simd_level: Level) -> Source<'_, V> {
        self.source_as(self.spec.dtype, reader::<V>(self.spec.dtype), axes, simd_level)
    }

    fn source_as<V: Number>(
        &self,
        stored: DType,
        converter: ReadRun<V>,
        axes: Axes,
        simd_level: Level,
    ) -> Source<'_, V> {
        self.access.claim(Access::READ);
        Source {
            origin: self.origin,
            element_size: stored.size() as isize,
            elements: axes.elements(),
            needs_conversion: stored != V::DTYPE,
            converter,
            axes,
            simd_level,
            borrow: PhantomData,
        }
    }
}

/// The byte offset of element `start`, once every element is known to lie in `bytes`.
fn checked_origin(bytes: &[u8], start: usize, spec: &Spec, strides: &[isize]) -> usize {
    if spec.sizes().contains(&0) {
        return 0;
    }
    let size = spec.dtype.size();
    let axes = spec.sizes().iter().zip(strides);
    let reaches = axes.map(|(&len, &stride)| (len as i128 - 1) * stride as i128);
    let lowest: i128 = reaches.clone().filter(|&reach| reach < 0).sum();
    let highest: i128 = reaches.filter(|&reach| reach > 0).sum();
    let inside =
        start as i128 + lowest >= 0 && start as i128 + highest < (bytes.len() / size) as i128;
    let aligned = bytes.as_ptr().addr().is_multiple_of(size);
    assert!(inside && aligned, "a tensor does not lie within its storage");
    start * size
}

/// A view, read as `V` by flat index.
pub(crate) struct Source<'a, V> {
    origin: *const u8,
    element_size: isize,
    axes: Axes,
    pub elements: usize,
    needs_conversion: bool,
    converter: ReadRun<V>,
    simd_level: Level,
    borrow: PhantomData<&'a [V]>,
}

// SAFETY: a source only reads. Whoever writes over its tensor promises that no one else is reading
// that part.
unsafe impl<V: Sync> Sync for Source<'_, V> {}

impl<'a, V: Number> Source<'a, V> {
    /// The elements where they lie, if they need no conversion.
    #[inline]
    pub fn borrow(&self, flat: usize, count: usize) -> Option<&'a [V]> {
        assert!(flat + count <= self.elements);
        if count == 0 {
            return Some(&[]);
        }
        // SAFETY: such a source is `elements` consecutive values of `V`.
        (!self.needs_conversion && self.axes.is_dense()).then(|| unsafe {
            std::slice::from_raw_parts(self.origin.cast::<V>().add(flat), count)
        })
    }

    /// As many elements as `scratch` holds, which are copied to it only if need be.
    #[inline]
    pub fn borrow_or_read<'b>(&'b self, flat: usize, scratch: &'b mut [V]) -> &'b [V] {
        self.borrow(flat, scratch.len()).unwrap_or_else(|| {
            self.read(flat, scratch);
            scratch
        })
    }

    /// Row `number` of a tensor whose rows are as long as `scratch`.
    #[inline]
    pub fn row<'b>(&'b self, number: usize, scratch: &'b mut [V]) -> &'b [V] {
        self.borrow_or_read(number * scratch.len(), scratch)
    }

    /// The address of a dense tensor, and the size of its elements.
    pub fn dense_memory(&self) -> Option<(usize, usize)> {
        self.axes.is_dense().then(|| (self.origin.addr(), self.element_size as usize))
    }

    /// All the elements, copied only if need be.
    pub fn to_dense(&self) -> Cow<'a, [V]> {
        self.borrow(0, self.elements).map(Cow::Borrowed).unwrap_or_else(|| {
            let mut copy = scratch::zeroed(self.elements);
            self.read(0, &mut copy);
            Cow::Owned(copy)
        })
    }

    /// Runs of flat indices that are `pitch` apart, if they need no conversion and are equally far apart
    /// in memory too.
    pub fn grid(&self, flat: usize, size: [usize; 2], pitch: isize) -> Option<Grid<'a, V>> {
        let ([rows, columns], innermost) = (size, self.axes.0[0]);
        if self.needs_conversion || innermost.stride != 1 || flat >= self.elements {
            return None;
        }
        let (offset, along) = self.locate(flat);
        // Finds the axis along which the runs lie. `unit` is one of its steps, in flat indices.
        let (mut unit, mut axes) = (1, self.axes.0.iter().peekable());
        while rows > 1
            && axes.len() > 1
            && let Some(axis) = axes.next_if(|axis| pitch % (unit * axis.size) as isize == 0)
        {
            unit *= axis.size;
        }
        let (axis, step) = (axes.next()?, pitch / unit as isize);
        let (place, extent) =
            if unit == 1 { (along, columns) } else { (flat / unit % axis.size, 1) };
        let last = place.checked_add_signed((rows - 1) as isize * step)?;
        if along + columns > innermost.size || last + extent > axis.size {
            return None;
        }
        let first = self.origin.cast::<V>().wrapping_offset(offset).cast_mut();
        // SAFETY: each run lies within the innermost axis, and the first and the last within `axis`.
        Some(unsafe { Grid::from_raw(first, size, step * axis.stride) })
    }

    /// Initialises `to` with the elements from `flat` on.
    pub fn fill<'b>(&self, flat: usize, to: &'b mut [MaybeUninit<V>]) -> &'b mut [V] {
        if let Some(values) = self.borrow(flat, to.len()) {
            return to.write_copy_of_slice(values);
        }
        let to = scratch::fill_with_zeros(to);
        self.read(flat, to);
        to
    }

    pub fn read(&self, flat: usize, to: &mut [V]) {
        let count = to.len();
        assert!(flat + count <= self.elements);
        let innermost = self.axes.0[0];
        let mut done = 0;
        while done < count {
            let (offset, along) = self.locate(flat + done);
            let run = (innermost.size - along).min(count - done);
            let from = self.origin.wrapping_offset(offset * self.element_size);
            // SAFETY: the run is within the tensor, as asserted, and within its innermost axis.
            unsafe {
                (self.converter)(self.simd_level, from, innermost.stride, &mut to[done..][..run])
            };
            done += run;
        }
    }

    /// An element's offset, and its place along the innermost axis.
    fn locate(&self, flat: usize) -> (isize, usize) {
        let [axes @ .., outermost] = &self.axes.0[..] else {
            unreachable!("there is always an axis");
        };
        let (mut rest, mut offset, mut along) = (flat, 0, None);
        for axis in axes {
            let place = rest % axis.size;
            along.get_or_insert(place);
            offset += place as isize * axis.stride;
            rest /= axis.size;
        }
        (offset + rest as isize * outermost.stride, along.unwrap_or(rest))
    }
}

/// Equally long lanes of a view, each with at least one element.
pub(crate) struct Lanes<'a, V> {
    starts: Source<'a, V>,
    pub len: usize,
    stride: isize,
}

impl<V: Number> Lanes<'_, V> {
    /// Reads the element at a step of one lane, or its last element for any later step.
    #[inline]
    pub fn reader(&self, lane: usize) -> impl Fn(usize) -> V + Copy {
        assert!(lane < self.starts.elements);
        let start = self.starts.origin.cast::<V>().wrapping_offset(self.starts.locate(lane).0);
        let (last, stride) = (self.len - 1, self.stride);
        // SAFETY: the lane exists, as asserted, and the step is within it.
        move |step: usize| unsafe { *start.offset(step.min(last) as isize * stride) }
    }
}

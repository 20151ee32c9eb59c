//! The memory that a kernel writes: its first input if that is free, or a new allocation.

use std::alloc::{Layout, alloc, alloc_zeroed, dealloc};

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

use super::scratch;
use super::view::{Access, Source};
use crate::call::shared::layout::DimOrder;
use crate::call::shared::refusal::{Refusal, Result};
use crate::call::{Spec, marker_of_fresh_memory};
use crate::cpu::View;
use crate::cpu::parallel::for_each_range;
use crate::cpu::simd::number::Number;

/// A dense tensor being written, by several threads at once.
pub(crate) struct Output<'a> {
    origin: *mut u8,
    element_size: usize,
    pub elements: usize,
    is_initialised: bool,
    /// The allocation and its strides, unless this is the first input.
    fresh: Option<(Allocation, Vec<usize>)>,
    /// That of the first input, if this is it.
    input: Option<&'a Access>,
}

// SAFETY: a shared output is only reached through pointers and unsafe methods, whose callers keep to parts
// of their own.
unsafe impl Sync for Output<'_> {}

pub(crate) enum Finished {
    FirstInput,
    New(Filled, Vec<usize>),
}

/// How a part of an output comes by the values that a kernel then changes.
pub(crate) enum Start<'a, T> {
    /// It has them already.
    Ready,
    Zeros,
    Copy(&'a Source<'a, T>),
}

impl<'a> Output<'a> {
    /// Uninitialised memory, so that the threads that fill it are the first to touch it.
    pub fn new(spec: &Spec, order: &DimOrder) -> Result<Self> {
        let allocation = Allocation::new(spec, false)?;
        allocation.ask_for_huge_pages();
        let mut output = Self::fresh(allocation, spec, order);
        if let Some(marker) = marker_of_fresh_memory() {
            output = crate::cpu::with_bits!(spec.dtype, |Bits| {
                output.in_blocks(
                    &Start::Zeros,
                    usize::MAX,
                    || (),
                    |(), _, block| block.fill(Bits::of_i64(marker as i64)),
                )
            });
        }
        Ok(Self { is_initialised: false, ..output })
    }

    /// Zeros, which the system provides a page at a time as they are touched.
    pub fn zeroed(spec: &Spec, order: &DimOrder) -> Result<Self> {
        Ok(Self::fresh(Allocation::new(spec, true)?, spec, order))
    }

    /// The first input itself, where it can be. If that is also read, only the unsafe methods can write this.
    pub fn over(first: &'a View, spec: &Spec, order: &DimOrder) -> Option<Self> {
        let origin = first.overwritable(order).filter(|_| first.spec == *spec)?;
        Some(Self { input: Some(&first.access), ..Self::at(origin, spec, None) })
    }

    /// The first input itself where it can be, and else a copy of `source`, which reads it.
    pub fn over_or_copy<V: Number>(
        first: &'a View,
        source: impl FnOnce() -> Source<'a, V>,
        spec: &Spec,
        order: &DimOrder,
    ) -> Result<Self> {
        if let Some(output) = Self::over(first, spec, order) {
            return Ok(output);
        }
        let source = source();
        let start = &Start::Copy(&source);
        Ok(Self::new(spec, order)?.in_blocks(start, usize::MAX, || (), |(), _, _| ()))
    }

    /// Shares the whole output among threads. `work` gets the flat index of a block of at most `most`
    /// elements, and those elements with the values that `start` gives them.
    pub fn in_blocks<T: Number, S>(
        self,
        start: &Start<T>,
        most: usize,
        scratch: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, usize, &mut [T]) + Sync,
    ) -> Self {
        assert_eq!(size_of::<T>(), self.element_size);
        self.claim();
        for_each_range(self.elements, 1, scratch, |scratch, range| {
            for flat in range.clone().step_by(most) {
                // SAFETY: the output is owned here, and the ranges do not overlap.
                let block = unsafe { self.started(flat, most.min(range.end - flat), start) };
                work(scratch, flat, block);
            }
        });
        Self { is_initialised: true, ..self }
    }

    /// Must come before safe code is given a slice of the output.
    pub fn claim(&self) {
        self.input.inspect(|input| input.claim(Access::CHANGE));
    }

    fn fresh(allocation: Allocation, spec: &Spec, order: &DimOrder) -> Self {
        let strides = order.dense_strides(spec.sizes());
        Self::at(allocation.start.as_ptr(), spec, Some((allocation, strides)))
    }

    fn at(origin: *mut u8, spec: &Spec, fresh: Option<(Allocation, Vec<usize>)>) -> Self {
        Self {
            origin,
            element_size: spec.dtype.size(),
            elements: spec.shape.num_elements(),
            is_initialised: true,
            fresh,
            input: None,
        }
    }

    /// The address of `count` elements from `flat` on, which are checked to exist.
    #[inline]
    pub fn part<T>(&self, flat: usize, count: usize) -> *mut T {
        assert!(flat + count <= self.elements && self.element_size.is_multiple_of(size_of::<T>()));
        self.origin.wrapping_add(flat * self.element_size).cast()
    }

    /// # Safety
    ///
    /// These elements must be valid values of `T`, and nothing else may use them while the result
    /// lives.
    #[expect(clippy::mut_from_ref, reason = "threads share the output, and each owns a part")]
    #[inline]
    pub unsafe fn slice<T>(&self, flat: usize, count: usize) -> &mut [T] {
        if count == 0 {
            return &mut [];
        }
        // SAFETY: `part` checks that they exist, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.part(flat, count), count) }
    }

    /// Some elements, with the values that `start` gives them.
    ///
    /// # Safety
    ///
    /// Nothing else may use these elements while the result lives.
    #[expect(clippy::mut_from_ref, reason = "threads share the output, and each owns a part")]
    pub unsafe fn started<T: Number>(
        &self,
        flat: usize,
        count: usize,
        start: &Start<T>,
    ) -> &mut [T] {
        // SAFETY: the caller vouches for the elements. They are only taken as `T` if they are initialised.
        unsafe {
            match start {
                Start::Ready => {
                    assert!(self.is_initialised);
                    self.slice(flat, count)
                }
                Start::Zeros => scratch::fill_with_zeros(self.slice::<MaybeUninit<T>>(flat, count)),
                Start::Copy(source) => source.fill(flat, self.slice(flat, count)),
            }
        }
    }

    /// All the elements of an output that began with values.
    pub fn elements_mut<T: Number>(&mut self) -> &mut [T] {
        self.claim();
        // SAFETY: the output is borrowed exclusively, and is no input that is being read.
        unsafe { self.started(0, self.elements, &Start::Ready) }
    }

    /// Its address, and the size of its elements.
    pub fn memory(&self) -> (usize, usize) {
        (self.origin.addr(), self.element_size)
    }

    pub fn is_initialised(&self) -> bool {
        self.is_initialised
    }

    /// # Safety
    ///
    /// Every element must have been written.
    pub unsafe fn assume_written(self) -> Finished {
        Self { is_initialised: true, ..self }.finish()
    }

    /// For an output that began with values.
    pub fn finish(self) -> Finished {
        assert!(self.is_initialised);
        match self.fresh {
            Some((allocation, strides)) => Finished::New(Filled(allocation), strides),
            None => Finished::FirstInput,
        }
    }
}

struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
}

impl Allocation {
    fn new(spec: &Spec, zeroed: bool) -> Result<Self> {
        let refuse = || {
            Refusal(format!(
                "an output of shape {:?} takes {} bytes, more than this machine will allocate",
                spec.sizes(),
                spec.bytes()
            ))
        };
        let align = crate::cpu::with_bits!(spec.dtype, |Bits| align_of::<Bits>());
        let layout = Layout::from_size_align(spec.bytes() as usize, align).map_err(|_| refuse())?;
        let allocate = if zeroed { alloc_zeroed } else { alloc };
        let start = match layout.size() {
            0 => std::ptr::without_provenance_mut(align),
            // SAFETY: the size is not zero.
            _ => unsafe { allocate(layout) },
        };
        let start = NonNull::new(start).ok_or_else(refuse)?;
        Ok(Self { start, layout })
    }

    /// Faulting in a large output 4 KiB at a time costs several times the scan that fills it.
    fn ask_for_huge_pages(&self) {
        #[cfg(target_os = "linux")]
        {
            const HUGE_PAGE: usize = 2 << 20;
            static WANTED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
                std::env::var_os("BURN_SCAN_NO_HUGE_PAGES").is_none_or(|value| value.is_empty())
            });
            let skip = self.start.align_offset(HUGE_PAGE);
            let len = self.layout.size().saturating_sub(skip) / HUGE_PAGE * HUGE_PAGE;
            if len >= 2 * HUGE_PAGE && *WANTED {
                // SAFETY: the range is inside the allocation, and this advice changes no data.
                unsafe {
                    libc::madvise(self.start.as_ptr().add(skip).cast(), len, libc::MADV_HUGEPAGE)
                };
            }
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: it was allocated with this layout, and is owned here.
            unsafe { dealloc(self.start.as_ptr(), self.layout) }
        }
    }
}

/// The initialised elements of a new tensor.
pub(crate) struct Filled(Allocation);

impl Filled {
    pub fn into_vec<T: bytemuck::CheckedBitPattern>(self) -> Vec<T> {
        let Allocation { start, layout } = self.0;
        let len = layout.size() / size_of::<T>();
        assert_eq!(Layout::array::<T>(len), Ok(layout));
        // SAFETY: the allocation has this size, and is initialised.
        let bytes = unsafe { std::slice::from_raw_parts(start.as_ptr(), layout.size()) };
        assert!(bytemuck::checked::try_cast_slice::<u8, T>(bytes).is_ok());
        let _moved = ManuallyDrop::new(self);
        // SAFETY: it came from the global allocator with the layout of `len` values of `T`, and
        // holds valid ones, as was just checked.
        unsafe { Vec::from_raw_parts(start.as_ptr().cast(), len, len) }
    }
}

#[test]
#[should_panic = "both borrowed and changed in place"]
fn an_input_that_is_read_cannot_be_changed_through_a_slice() {
    let (spec, order) =
        (Spec { shape: [1].into(), dtype: burn_core::tensor::DType::U8 }, DimOrder::rows(&[1]));
    let mut bytes = [0];
    let view = View::of_unique_bytes(&mut bytes, 0, spec.clone(), vec![1]);
    let _borrowed = view.bits::<u8>(&order, fearless_simd::Level::new()).to_dense();
    Output::over(&view, &spec, &order).expect("a unique input").elements_mut::<u8>();
}

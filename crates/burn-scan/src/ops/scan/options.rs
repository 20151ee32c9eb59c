//! The options of a scan.

use burn_core::backend::DispatchTensor;
use burn_core::tensor::{AsIndex, Bool, DType, Int, Tensor};

use crate::ops::given_once;

/// Where and how a scan runs. A plain dim converts into one.
///
/// A *lane* is the sequence of elements that one scan walks: a row, for a scan along the last dim.
/// [`chunks`](Self::chunks), [`offsets`](Self::offsets), [`segment_chunks`](Self::segment_chunks) and
/// [`restarts`](Self::restarts) cut lanes into *segments*, each of which starts afresh. Segments are
/// the same in both directions, nothing (not even a NaN) passes between them, and cuts of several
/// kinds add up. One of `chunks` has the bits that it would have alone, except in
/// [`selective_scan`](crate::selective_scan) and [`associative_scan`](crate::associative_scan).
/// Any other segment's rounding depends on where in the lane it starts.
///
/// Options are checked by the function that is given the `Scan`. It panics on a dim that is out of
/// range or repeated, on no dims at all, and as each option says. An option that cuts lanes panics at once
/// if it is given twice, since the first cuts would be lost.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::{Scan, cumsum};
///
/// let x = Tensor::<1>::from_floats([1., 2., 3., 4.], &Device::flex());
/// let after = cumsum(x, Scan::along(-1).exclusive(true).reverse(true));
/// assert_eq!(after.into_data(), [9f32, 7., 4., 0.].into());
/// ```
///
/// # Memory
///
/// Beyond its output, a scan takes tens of KiB for each thread on the CPU. A GPU usually takes nothing, and for a
/// few long lanes at most one state for every 200 elements.
///
/// `offsets` take a mask with one Bool for each step of a lane. With `restarts` there is a second mask, whose
/// shape is what the two broadcast to. That can be the input's shape.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    /// `None` for every dim.
    pub(in crate::ops) dims: Option<Vec<isize>>,
    pub(in crate::ops) exclusive: bool,
    pub(in crate::ops) reverse: bool,
    pub(in crate::ops) dtype: Option<DType>,
    pub(in crate::ops) chunk: Option<usize>,
    pub(in crate::ops) segment_chunk: Option<usize>,
    pub(in crate::ops) offsets: Option<Box<DispatchTensor>>,
    pub(in crate::ops) restarts: Option<Box<DispatchTensor>>,
}

impl<I: AsIndex> From<I> for Scan {
    fn from(dim: I) -> Self {
        Self::along(dim)
    }
}

impl Scan {
    /// Scans along one dim. A negative one counts from the end.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let x = Tensor::<2>::from_floats([[1., 2.], [3., 4.]], &Device::flex());
    /// assert_eq!(cumsum(x, Scan::along(0)).into_data(), [[1f32, 2.], [4., 6.]].into());
    /// ```
    pub fn along(dim: impl AsIndex) -> Self {
        Self::over([dim])
    }

    /// Makes one scan of the sub-tensor that `dims` span, in row-major order, whatever order they
    /// are listed in. The shape is kept. The scan is in place only if the dims are neighbours in
    /// memory, in that order.
    ///
    /// ```
    /// # use burn::tensor::{Device, Int, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let x = Tensor::<1, Int>::arange(1..9, &Device::flex()).reshape([2, 2, 2]);
    /// let sums = cumsum(x, Scan::over([0, 2]));
    /// assert_eq!(sums.into_data(), [[[1, 3], [3, 7]], [[8, 14], [14, 22]]].into());
    /// ```
    pub fn over(dims: impl IntoIterator<Item = impl AsIndex>) -> Self {
        Self { dims: Some(dims.into_iter().map(AsIndex::as_index).collect()), ..Self::all() }
    }

    /// Makes one scan of the whole tensor, in row-major order. The shape is kept. A transposed
    /// tensor is not scanned in place.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let x = Tensor::<2>::from_floats([[1., 2.], [3., 4.]], &Device::flex());
    /// assert_eq!(cumsum(x, Scan::all()).into_data(), [[1f32, 3.], [6., 10.]].into());
    /// ```
    pub fn all() -> Self {
        Self {
            dims: None,
            exclusive: false,
            reverse: false,
            dtype: None,
            chunk: None,
            segment_chunk: None,
            offsets: None,
            restarts: None,
        }
    }

    /// Leaves each element out of its own result: the outputs move on by one step, and the first is
    /// the operator's identity.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let x = Tensor::<1>::from_floats([1., 2., 3.], &Device::flex());
    /// assert_eq!(cumsum(x, Scan::along(0).exclusive(true)).into_data(), [0f32, 1., 3.].into());
    /// ```
    pub fn exclusive(self, exclusive: bool) -> Self {
        Self { exclusive, ..self }
    }

    /// Walks from the last element to the first.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let x = Tensor::<1>::from_floats([1., 2., 3.], &Device::flex());
    /// assert_eq!(cumsum(x, Scan::along(0).reverse(true)).into_data(), [6f32, 5., 3.].into());
    /// ```
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// Sets the output's type. The gradient keeps the input's.
    ///
    /// The scan panics if this asks for floats from integers or the reverse, or for a type that the
    /// device lacks.
    ///
    /// ```
    /// # use burn::tensor::{DType, Device, Int, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let x = Tensor::<1, Int>::from_data([200, 200], (&Device::flex(), DType::U8));
    /// assert_eq!(cumsum(x, Scan::along(0).dtype(DType::I32)).into_data(), [200, 400].into());
    /// ```
    pub fn dtype(self, dtype: impl Into<DType>) -> Self {
        let dtype = Some(dtype.into());
        Self { dtype, ..self }
    }

    /// Starts afresh every `size` elements, counted from index 0. The last chunk may be shorter.
    ///
    /// The scan panics if `size` is 0.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let x = Tensor::<1>::ones([5], &Device::flex());
    /// assert_eq!(cumsum(x, Scan::along(0).chunks(2)).into_data(), [1f32, 2., 1., 2., 1.].into());
    /// ```
    #[track_caller]
    pub fn chunks(self, size: usize) -> Self {
        let chunk = given_once("Scan::chunks", self.chunk, Some(size));
        Self { chunk, ..self }
    }

    /// Starts afresh at each offset, in every lane. Offsets start at 0, never decrease and never pass
    /// the lane's length, as `cu_seqlens` do; equal neighbours make an empty segment. Whatever
    /// follows the last offset, such as padding, is one more segment.
    ///
    /// They take one Bool for each step of a lane. With [`restarts`](Self::restarts), they take a
    /// mask of the shape that the two broadcast to.
    ///
    /// On a CPU backend the scan panics on any other list. A GPU cannot report that without a wait:
    /// it [poisons](crate#indices) every element of the outputs, and of their gradients.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let device = Device::flex();
    /// let packed = Scan::along(0).offsets(Tensor::from_ints([0, 2, 2, 5], &device));
    /// let counts = cumsum(Tensor::<1>::ones([5], &device), packed);
    /// assert_eq!(counts.into_data(), [1f32, 2., 1., 2., 3.].into());
    /// ```
    #[track_caller]
    pub fn offsets(self, offsets: impl Into<Option<Tensor<1, Int>>>) -> Self {
        let offsets = offsets.into().map(|offsets| Box::new(offsets.into_dispatch()));
        Self { offsets: given_once("Scan::offsets", self.offsets, offsets), ..self }
    }

    /// Starts afresh every `size` elements, counted from the lowest index of each segment of
    /// [`offsets`](Self::offsets), as the chunked forms of linear attention do. Without offsets, a
    /// lane is one segment. The bits are those of a scan with [`restarts`](Self::restarts) there.
    ///
    /// The scan panics if `size` is 0, or if it has [`chunks`](Self::chunks) too.
    ///
    /// ```
    /// # use burn::tensor::{Device, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let device = Device::flex();
    /// let packed = Scan::along(0).offsets(Tensor::from_ints([0, 3, 6], &device));
    /// let counts = cumsum(Tensor::<1>::ones([6], &device), packed.segment_chunks(2));
    /// assert_eq!(counts.into_data(), [1f32, 2., 1., 1., 2., 1.].into());
    /// ```
    #[track_caller]
    pub fn segment_chunks(self, size: usize) -> Self {
        let segment_chunk = given_once("Scan::segment_chunks", self.segment_chunk, Some(size));
        Self { segment_chunk, ..self }
    }

    /// Starts afresh wherever `mask` is true. It marks a segment's lowest index in both directions.
    ///
    /// The scan panics unless `mask` has the input's rank and broadcasts to its shape.
    ///
    /// ```
    /// # use burn::tensor::{Bool, Device, Tensor};
    /// # use burn_scan::{Scan, cumsum};
    /// let device = Device::flex();
    /// let mask = Tensor::<1, Bool>::from_data([false, false, false, true], &device);
    /// let left = cumsum(Tensor::<1>::ones([4], &device), Scan::along(0).restarts(mask).reverse(true));
    /// assert_eq!(left.into_data(), [3f32, 2., 1., 1.].into());
    /// ```
    #[track_caller]
    pub fn restarts<const D: usize>(self, mask: impl Into<Option<Tensor<D, Bool>>>) -> Self {
        let restarts = mask.into().map(|mask| Box::new(mask.into_dispatch()));
        Self { restarts: given_once("Scan::restarts", self.restarts, restarts), ..self }
    }
}

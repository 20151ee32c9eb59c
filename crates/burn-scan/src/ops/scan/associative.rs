//! Reduce-then-scan, level by level, in Burn's operations.

use burn_core::backend::ops::FloatTensorOps;
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::kind::Basic;
use burn_core::tensor::{Bool, Int, Slice, Tensor};

use super::{Scan, cumsum};
use crate::backends::require_one_device;
use crate::call::refusal::{Result, or_panic, require};
use crate::call::{Dims, Reduce, broadcasts, is_tracked, position_dtype};
use crate::ops::index::{index_reduce, index_select};

/// The steps in a block. Larger blocks copy less, but the gradient of each step of a block is a
/// whole tensor.
const BLOCK: usize = 4;

/// An inclusive scan with your own `combine`, which must be associative and need not commute.
///
/// An element of the scan is one step of each of `tensors`. They agree on the length of the scanned
/// dim, and may differ on the others. `combine` is given many elements at once, as `(earlier,
/// later)` in scan order, and must treat each step on its own. It may use any of Burn's operations,
/// `matmul` included. It is called up to `4 * log2(len)` times, on under `3 * len` elements in all.
///
/// The scan may be reversed and cut into segments. A mask of [`restarts`](Scan::restarts) must
/// broadcast to every tensor. At a cut, `combine` is given the later element twice and its result
/// is dropped, so no NaN passes between segments, forward or backward.
///
/// # Gradient
///
/// Burn's own, of `combine`, in linear time and memory.
///
/// # Panics
///
/// If the lengths differ, if `combine` returns another shape or dtype than it was given, if the scan
/// is exclusive, has a `dtype` or is over several dims, on bad options (see [`Scan`]), and on what
/// [the crate refuses](crate#panics).
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let device = Device::flex();
/// let gates = Tensor::<1>::from_floats([0.5, 0.5, 0.5], &device);
/// let inputs = Tensor::from_floats([4., 2., 1.], &device);
/// let [_, states] = burn_scan::associative_scan([gates, inputs], 0, |[a1, b1], [a2, b2]| {
///     [a1 * a2.clone(), a2 * b1 + b2]
/// });
/// assert_eq!(states.into_data(), [4f32, 4., 3.].into());
/// ```
#[track_caller]
#[must_use]
pub fn associative_scan<const D: usize, const N: usize, K: Basic>(
    tensors: [Tensor<D, K>; N],
    scan: impl Into<Scan>,
    mut combine: impl FnMut([Tensor<D, K>; N], [Tensor<D, K>; N]) -> [Tensor<D, K>; N],
) -> [Tensor<D, K>; N] {
    let scan = scan.into();
    let work = || {
        let dim = scan.single_inclusive_dim(D)?;
        require!(scan.dtype.is_none(), "this scan has no `dtype`: cast the tensors instead");
        let inputs = Vec::from_iter(tensors.iter().cloned().map(Tensor::into_dispatch));
        let mask = check(&tensors, &inputs, &scan, dim)?;
        let (len, dtype) = (tensors[0].dims()[dim], position_dtype(&inputs[0]));
        if len < 2 || tensors.iter().all(|tensor| tensor.dims().contains(&0)) {
            return Ok(tensors);
        }
        drop(inputs);
        // Counted on the device, since a graph that is being captured takes no upload.
        let ones = Tensor::ones([len], (&tensors[0].device(), dtype));
        let indices = cumsum(ones, Scan::along(0).exclusive(true));
        let heads = mask.map(|mask| heads(mask, dim, len, scan.reverse));
        let mut scanner = Scanner { dim, reverse: scan.reverse, indices, combine: &mut combine };
        Ok(scanner.scan(Elements { tensors, heads })?.tensors)
    };
    or_panic("associative_scan", work())
}

/// Gives the mask of the scan's cuts, if it has any.
fn check<const D: usize, K: Basic>(
    tensors: &[Tensor<D, K>],
    inputs: &[DispatchTensor],
    scan: &Scan,
    dim: usize,
) -> Result<Option<Tensor<D, Bool>>> {
    let shapes = Vec::from_iter(tensors.iter().map(Tensor::dims));
    require!(!shapes.is_empty(), "there is no tensor to scan");
    require!(
        shapes.iter().all(|shape| shape[dim] == shapes[0][dim]),
        "tensors of shapes {shapes:?} differ in length on dim {dim}"
    );
    let mask = scan.mask_of_every_cut(&inputs[0], Dims::only(dim))?;
    require_one_device(inputs.iter().chain(&mask))?;
    if let Some(sizes) = mask.as_ref().map(TensorMetadata::shape) {
        require!(
            shapes.iter().all(|shape| broadcasts(sizes.as_slice(), shape)),
            "`restarts` of shape {:?} does not broadcast to each of {shapes:?}",
            sizes.as_slice()
        );
    }
    Ok(mask.map(Tensor::from_dispatch))
}

/// Marks each segment's first step in scan order, given its lowest index. The lane's own first step
/// is never combined with an earlier one, so its mark does not matter.
fn heads<const D: usize>(
    mask: Tensor<D, Bool>,
    dim: usize,
    len: usize,
    reverse: bool,
) -> Tensor<D, Bool> {
    let mut shape = mask.dims();
    shape[dim] = len;
    let mask = mask.expand(shape);
    match reverse {
        true => {
            Tensor::cat(vec![mask.clone().narrow(dim, 1, len - 1), mask.narrow(dim, 0, 1)], dim)
        }
        false => mask,
    }
}

#[derive(Clone)]
struct Elements<const D: usize, const N: usize, K: Basic> {
    tensors: [Tensor<D, K>; N],
    /// Whether a segment begins in each element, so that nothing earlier counts.
    heads: Option<Tensor<D, Bool>>,
}

type Combine<'a, T> = &'a mut dyn FnMut(T, T) -> T;

struct Scanner<'a, const D: usize, const N: usize, K: Basic> {
    dim: usize,
    reverse: bool,
    /// `0..len`.
    indices: Tensor<1, Int>,
    combine: Combine<'a, [Tensor<D, K>; N]>,
}

impl<const D: usize, const N: usize, K: Basic> Scanner<'_, D, N, K> {
    /// Totals each block of steps, scans those totals after the few steps that lead the blocks, and
    /// goes through each block again from what comes before it.
    fn scan(&mut self, mut elements: Elements<D, N, K>) -> Result<Elements<D, N, K>> {
        let len = elements.tensors[0].dims()[self.dim];
        if len < 2 {
            return Ok(Elements { heads: None, ..elements });
        }
        let size = BLOCK.min(len - 1);
        let blocks = (len - 1) / size;
        let lead = len - blocks * size;
        // The first step of every block, then the second, and so on.
        let places =
            Vec::from_iter((0..size).map(|place| self.steps(len, lead + place, blocks, size)));
        let parts = Vec::from_iter(places.iter().map(|&steps| self.take(&elements, steps)));

        // Nothing comes after a single block, so its total is not needed.
        let count = if blocks == 1 { lead } else { lead + blocks };
        let mut totals = self.take(&elements, self.steps(len, 0, count, 1));
        if blocks > 1 {
            let join = |total, part: &Elements<D, N, K>| self.join(total, part.clone());
            let of_blocks = parts[1..].iter().try_fold(parts[0].clone(), join)?;
            totals = self.put(totals, self.steps(count, lead, blocks, 1), of_blocks);
        }
        let totals = self.scan(totals)?;

        // Results are only ever the earlier side, whose heads do not matter.
        elements.heads = None;
        if lead > 1 {
            let leading = self.take(&totals, self.steps(count, 0, lead, 1));
            elements = self.put(elements, self.steps(len, 0, lead, 1), leading);
        }
        let mut results = self.take(&totals, self.steps(count, lead - 1, blocks, 1));
        drop(totals);
        for (steps, part) in places.into_iter().zip(parts) {
            results = self.join(results, part)?;
            elements = self.put(elements, steps, results.clone());
        }
        Ok(elements)
    }

    /// The indices of `count` of `len` steps, `stride` apart from the `first` in scan order.
    fn steps(&self, len: usize, first: usize, count: usize, stride: usize) -> Slice {
        let reach = (count - 1) * stride + 1;
        let lowest = if self.reverse { len - first - reach } else { first };
        Slice::new(lowest as isize, Some((lowest + reach) as isize), stride as isize)
    }

    /// Dense copies, on which Burn's arithmetic is faster than on views, and can work in place.
    fn take(&self, from: &Elements<D, N, K>, steps: Slice) -> Elements<D, N, K> {
        let indices = self.indices.clone().slice(steps);
        Elements {
            tensors: from.tensors.clone().map(|x| index_select(x, self.dim, indices.clone())),
            heads: from.heads.clone().map(|heads| index_select(heads, self.dim, indices)),
        }
    }

    fn put(
        &self,
        into: Elements<D, N, K>,
        steps: Slice,
        from: Elements<D, N, K>,
    ) -> Elements<D, N, K> {
        Elements {
            tensors: zip(into.tensors, from.tensors, |x, part| self.assign(x, steps, part)),
            heads: into.heads.zip(from.heads).map(|(heads, part)| self.assign(heads, steps, part)),
        }
    }

    /// Our own assignment is faster than Burn's, but would keep a winner for each tracked element.
    fn assign<Kind: Basic>(
        &self,
        x: Tensor<D, Kind>,
        steps: Slice,
        part: Tensor<D, Kind>,
    ) -> Tensor<D, Kind> {
        if [&x, &part].iter().any(|&tensor| is_tracked::<D>(&tensor.clone().into_dispatch())) {
            let mut slices = [Slice::full(); D];
            slices[self.dim] = steps;
            return x.slice_assign(slices, part);
        }
        index_reduce(x, self.dim, self.indices.clone().slice(steps), part, Reduce::Last)
    }

    fn join(
        &mut self,
        earlier: Elements<D, N, K>,
        later: Elements<D, N, K>,
    ) -> Result<Elements<D, N, K>> {
        let Some(heads) = later.heads else {
            let tensors = self.combine(earlier.tensors, later.tensors)?;
            return Ok(Elements { tensors, heads: None });
        };
        let at_heads = |x: Tensor<D, K>, chosen: Tensor<D, K>| {
            let heads = heads.clone().expand(x.shape());
            x.mask_where(heads, chosen)
        };
        // Zero times NaN is NaN, so a dropped result must not lead back to either operand.
        let constants = later.tensors.clone().map(detach);
        let [first, second] =
            [earlier.tensors, later.tensors.clone()].map(|x| zip(x, constants.clone(), at_heads));
        let tensors = zip(self.combine(first, second)?, later.tensors, at_heads);
        Ok(Elements { tensors, heads: earlier.heads.map(|earlier| earlier.bool_or(heads)) })
    }

    fn combine(
        &mut self,
        earlier: [Tensor<D, K>; N],
        later: [Tensor<D, K>; N],
    ) -> Result<[Tensor<D, K>; N]> {
        let describe =
            |tensors: &[Tensor<D, K>; N]| tensors.each_ref().map(|x| (x.dims(), x.dtype()));
        let given = describe(&later);
        let results = (self.combine)(earlier, later);
        for (place, (given, returned)) in given.into_iter().zip(describe(&results)).enumerate() {
            require!(
                given == returned,
                "`combine` returned shape {:?} and dtype {:?} for tensor {place}, which it was given with shape {:?} and dtype {:?}",
                returned.0,
                returned.1,
                given.0,
                given.1
            );
        }
        Ok(results)
    }
}

fn zip<T, const N: usize>(left: [T; N], right: [T; N], join: impl Fn(T, T) -> T) -> [T; N] {
    let mut right = right.into_iter();
    left.map(|left| join(left, right.next().expect("arrays of one length")))
}

fn detach<const D: usize, K: Basic>(x: Tensor<D, K>) -> Tensor<D, K> {
    match x.dtype().is_float() {
        true => Tensor::from_dispatch(Dispatch::float_detach(x.into_dispatch())),
        false => x,
    }
}

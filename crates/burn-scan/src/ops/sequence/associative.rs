//! Reduce-then-scan, level by level, in Burn's operations.

use burn_core::backend::ops::FloatTensorOps;
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::kind::Basic;
use burn_core::tensor::{Bool, Tensor};

use crate::backends::{require_one_device, run};
use crate::call::shared::refusal::{Result, or_panic, require};
use crate::call::{Call, Dims, InterleaveCall, broadcasts};
use crate::ops::scan::Scan;

/// The steps in a block. Larger blocks copy less, and call `combine` more often.
const BLOCK: usize = 8;

/// An inclusive scan with your own `combine`, which must be associative and need not commute.
///
/// An element of the scan is one step of each of `tensors`. They agree on the length of the scanned
/// dim, and may differ on the others. `combine` is given many elements at once, as `(earlier,
/// later)` in scan order, and must treat each step on its own. It may use any of Burn's operations,
/// `matmul` included. It is called up to `6 * log2(len)` times, on under `2 * len` elements in all.
///
/// The scan may be reversed and cut into segments. A mask of [`restarts`](Scan::restarts) must
/// broadcast to every tensor. At a cut, `combine` is given the later element twice and its result
/// is dropped, so no NaN passes between segments, forward or backward.
///
/// # Gradient
///
/// Burn's own, of `combine`, in linear time and memory.
///
/// # Memory
///
/// A few times the size of `tensors`, and whatever `combine` saves for the backward pass. Burn's own operators
/// allocate most of that, and abort the program if they cannot.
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
        let len = tensors[0].dims()[dim];
        if len < 2 || tensors.iter().all(|tensor| tensor.dims().contains(&0)) {
            return check_offsets(tensors, &scan, len);
        }
        drop(inputs);
        let heads = mask.map(|mask| heads(mask, dim, len, scan.reverse));
        let mut scanner = Scanner { dim, reverse: scan.reverse, combine: &mut combine };
        check_offsets(scanner.scan(Elements { tensors, heads })?.tensors, &scan, len)
    };
    or_panic("associative_scan", work())
}

fn check_offsets<const D: usize, const N: usize, K: Basic>(
    results: [Tensor<D, K>; N],
    scan: &Scan,
    len: usize,
) -> Result<[Tensor<D, K>; N]> {
    let checked = results.into_iter().map(|result| scan.check_offsets(result, len));
    let mut checked = checked.collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|_| checked.remove(0)))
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
    combine: Combine<'a, [Tensor<D, K>; N]>,
}

impl<const D: usize, const N: usize, K: Basic> Scanner<'_, D, N, K> {
    /// Totals each block of steps, scans those totals after the few steps that lead the blocks, and
    /// goes through each block again from what comes before it.
    fn scan(&mut self, elements: Elements<D, N, K>) -> Result<Elements<D, N, K>> {
        let len = elements.tensors[0].dims()[self.dim];
        if len < 2 {
            // A result is only ever the earlier side, whose heads do not matter.
            return Ok(Elements { heads: None, ..elements });
        }
        let size = BLOCK.min(len - 1);
        let blocks = (len - 1) / size;
        let lead = len - blocks * size;
        // The first step of every block, then the second, and so on.
        let mut steps = self.split(elements, [lead, 0], size)?;
        let mut totals = steps.remove(0);
        let (mut results, mut last_of_blocks) = (Vec::new(), None);
        if blocks == 1 {
            totals = self.scan(totals)?;
            results.push(totals.clone());
        } else {
            let join = |total, step: &Elements<D, N, K>| self.join(total, step.clone());
            let of_blocks = steps[1..].iter().try_fold(steps[0].clone(), join)?;
            steps.pop();
            totals = self.scan(self.merge(vec![totals, of_blocks], lead)?)?;
            results = self.split(totals.clone(), [lead, 0], 1)?;
            last_of_blocks = results.pop();
        }
        let mut before = self
            .split(totals, [lead - 1, usize::from(blocks > 1)], 1)?
            .swap_remove(usize::from(lead > 1));
        for step in steps {
            before = self.join(before, step)?;
            results.push(before.clone());
        }
        results.extend(last_of_blocks);
        self.merge(results, lead)
    }

    /// The parts of an [`InterleaveCall`]. They and its `ends` are in scan order.
    fn split(
        &self,
        whole: Elements<D, N, K>,
        ends: [usize; 2],
        ways: usize,
    ) -> Result<Vec<Elements<D, N, K>>> {
        self.interleave(vec![whole], ends, ways, true)
    }

    fn merge(&self, parts: Vec<Elements<D, N, K>>, lead: usize) -> Result<Elements<D, N, K>> {
        let ways = parts.len() - 1;
        Ok(self.interleave(parts, [lead, 0], ways, false)?.swap_remove(0))
    }

    /// Runs one call for each tensor of the elements, and one for their heads.
    fn interleave(
        &self,
        inputs: Vec<Elements<D, N, K>>,
        mut ends: [usize; 2],
        ways: usize,
        splits: bool,
    ) -> Result<Vec<Elements<D, N, K>>> {
        let (mut tensors, mut heads) = ([const { Vec::new() }; N], Vec::new());
        for input in inputs {
            tensors
                .iter_mut()
                .zip(input.tensors)
                .for_each(|(list, x)| list.push(x.into_dispatch()));
            heads.extend(input.heads.map(Tensor::into_dispatch));
        }
        if self.reverse {
            ends.reverse();
        }
        let call = Call::Interleave(InterleaveCall { dim: self.dim, ends, ways, splits });
        for list in tensors.iter_mut().chain([&mut heads]).filter(|list| !list.is_empty()) {
            let mirror = |mut list: Vec<DispatchTensor>| {
                if self.reverse {
                    list.reverse();
                }
                list
            };
            *list = mirror(run(&call, mirror(std::mem::take(list)))?);
        }
        let count = tensors[0].len();
        let output = |_| Elements {
            tensors: tensors.each_mut().map(|list| Tensor::from_dispatch(list.remove(0))),
            heads: (!heads.is_empty()).then(|| Tensor::from_dispatch(heads.remove(0))),
        };
        Ok((0..count).map(output).collect())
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

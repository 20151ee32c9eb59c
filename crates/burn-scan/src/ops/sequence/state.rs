use burn_core::backend::DispatchTensor;
use burn_core::tensor::{Bool, DType, Int, Tensor, kind::Basic, s};

use super::sequences::{pair, unchanged};
use crate::algebra::OperatorId;
use crate::backends::{require_one_device, run};
use crate::call::shared::refusal::{Result, or_panic};
use crate::call::{
    RecurrenceInputs, RecurrenceStepCall, Spec, cast, is_tracked, position_dtype, require_room,
};
use crate::ops::index::{index_add, index_select};
use crate::ops::scan::Scan;

/// [`linear_recurrence`](crate::linear_recurrence) of one piece of a sequence. It starts from `state`,
/// and gives every `h[t]` and the last state, which is the `state` of the next piece.
///
/// The last state has size 1 on the scanned dim, and is f32 (f64 for f64), so a sequence that is fed
/// in pieces in half precision gives what the whole gives, but for rounding. With
/// [`offsets`](Scan::offsets) it has an entry for each segment, and `state` has one or as many. An
/// empty segment hands its state on. Steps after the last offset start from zero, and have no entry.
///
/// A sequence's state enters its first chunk, and each later chunk starts from zero. So does the step
/// after a [restart](Scan::restarts). A restart lies just below the index that it marks, so marking a
/// piece's lowest index is how to forget `state`, or in a reverse scan to hand on zero.
///
/// If nothing is tracked, a decoding step is one launch. That is a single step, or with offsets up to
/// 4096 segments and no more steps than segments.
///
/// # Gradient
///
/// That of `linear_recurrence`, through both outputs.
///
/// # Memory
///
/// For halves it keeps every state in f32, unless the call is a decoding step. With segments and a `state`, it
/// copies `b` if you still hold it.
///
/// # Panics
///
/// As `linear_recurrence` does, if `state` has the wrong number of entries, and if the scan is
/// exclusive, is over several dims, or has a `dtype` that changes from or to f64.
///
/// # Example
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_scan::linear_recurrence_with_state;
///
/// let floats = |values: &[f32]| Tensor::<1>::from_floats(values, &Device::flex());
/// let (_, state) = linear_recurrence_with_state(floats(&[0.5]), floats(&[4., 2.]), None, 0);
/// let (h, _) = linear_recurrence_with_state(floats(&[0.5]), floats(&[1.]), Some(state), 0);
/// assert_eq!(h.into_data(), [3f32].into());
/// ```
#[track_caller]
#[must_use]
pub fn linear_recurrence_with_state<const D: usize>(
    a: Tensor<D>,
    b: Tensor<D>,
    state: Option<Tensor<D>>,
    scan: impl Into<Scan>,
) -> (Tensor<D>, Tensor<D>) {
    or_panic("linear_recurrence_with_state", recur(a, b, state, scan.into()))
}

fn recur<const D: usize>(
    a: Tensor<D>,
    b: Tensor<D>,
    state: Option<Tensor<D>>,
    scan: Scan,
) -> Result<(Tensor<D>, Tensor<D>)> {
    let dim = scan.single_inclusive_dim(D)?;
    let sequences = scan.sequences(&b, dim, state.clone())?;
    let (restarts, spec) =
        (sequences.restarts.clone(), Spec { shape: b.shape(), dtype: b.dtype() });
    let (given, inputs) =
        RecurrenceInputs { b: b.clone().into_dispatch(), a: a.clone().into_dispatch(), sequences }
            .pack();
    let dtype = scan.dtype.unwrap_or(b.dtype());
    let call = RecurrenceStepCall { dim, reverse: scan.reverse, dtype, inputs: given };
    let positions = position_dtype(&inputs[0]);
    let last = call.describe_last(&Vec::from_iter(inputs.iter().map(Spec::of)))?;
    require_one_device(&inputs)?;
    if call.suits(&spec, &last) && !inputs.iter().any(is_tracked) {
        return run(&call.into(), inputs).map(pair);
    }
    // Nothing else may hold `b` if it is to be scanned in place.
    drop(inputs);

    // Both outputs come from states that nothing has rounded.
    let (scan, len) = (scan.dtype(last.dtype), b.dims()[dim]);
    let (states, last) = if b.dims().contains(&0) || last.sizes().contains(&0) {
        (scan_states(a, b.clone(), None, &scan)?, unchanged(state, &last, &b)?)
    } else if scan.offsets.is_none() && restarts.is_none() {
        let end = if scan.reverse { 0 } else { len as i64 - 1 };
        let end = Tensor::full([1], end, (&b.device(), positions));
        let states = scan_states(a, b, state, &scan)?;
        (states.clone(), index_select(states, dim, end))
    } else {
        Segments::new(&scan, &b, restarts, dim, last)?.recur(a, b, state, &scan)?
    };
    Ok((converted(states, call.dtype)?, scan.check_offsets(last, len)?))
}

fn converted<const D: usize>(x: Tensor<D>, dtype: DType) -> Result<Tensor<D>> {
    cast(x.into_dispatch(), dtype).map(Tensor::from_dispatch)
}

fn scan_states<const D: usize>(
    a: Tensor<D>,
    b: Tensor<D>,
    state: Option<Tensor<D>>,
    scan: &Scan,
) -> Result<Tensor<D>> {
    let inputs = [b, a].into_iter().chain(state).map(Tensor::into_dispatch);
    Ok(Tensor::from_dispatch(scan.run(OperatorId::Recurrence, inputs.collect())?.swap_remove(0)))
}

/// The segments that have a state. Each list and mask has an entry for each.
struct Segments<const D: usize> {
    dim: usize,
    last: Spec,
    /// The first and the last step in scan order. An empty segment names some step of the lane.
    ends: [Tensor<1, Int>; 2],
    is_empty: Tensor<D, Bool>,
    /// Whether a cut lies below the segment's lowest index.
    is_cut: Option<Tensor<D, Bool>>,
}

impl<const D: usize> Segments<D> {
    fn new(
        scan: &Scan,
        b: &Tensor<D>,
        restarts: Option<DispatchTensor>,
        dim: usize,
        last: Spec,
    ) -> Result<Self> {
        // Burn's operations below keep several tensors of the states' size at once.
        require_room(&b.clone().into_dispatch(), &[&last; 6])?;
        let (len, positions) = (b.dims()[dim] as i64, position_dtype(&b.clone().into_dispatch()));
        let [starts, ends] = match scan.offsets.as_deref() {
            Some(offsets) => {
                let offsets = Tensor::<1, Int>::from_dispatch(offsets.clone()).cast(positions);
                [offsets.clone().slice(s![..-1]), offsets.slice(s![1..])]
            }
            None => [0, len].map(|bound| Tensor::full([1], bound, (&b.device(), positions))),
        };
        let along: [usize; D] =
            std::array::from_fn(|own| if own == dim { last.shape[dim] } else { 1 });
        let is_empty = ends.clone().lower_equal(starts.clone()).reshape(along);
        let mut ends = [starts, ends - 1].map(|steps| steps.clamp(0, len - 1));
        let is_cut = restarts.map(|restarts| {
            at(Tensor::<D, Bool>::from_dispatch(restarts), dim, &ends[0]).expand(last.shape.clone())
        });
        if scan.reverse {
            ends.reverse();
        }
        Ok(Self { dim, is_empty: is_empty.expand(last.shape.clone()), ends, is_cut, last })
    }

    /// Adds what each initial state leaves after its first gate to `b`, and then scans from zero.
    fn recur(
        self,
        a: Tensor<D>,
        mut b: Tensor<D>,
        state: Option<Tensor<D>>,
        scan: &Scan,
    ) -> Result<(Tensor<D>, Tensor<D>)> {
        let Self { dim, last, ends: [first_steps, last_steps], is_empty, is_cut } = self;
        let (has_state, reverse) = (state.is_some(), scan.reverse);
        let state = unchanged(state, &last, &b)?;
        if has_state {
            let is_unused = match is_cut.clone().filter(|_| !reverse) {
                Some(is_cut) => is_cut.bool_or(is_empty.clone()),
                None => is_empty.clone(),
            };
            let gates = at(a.clone(), dim, &first_steps).cast(last.dtype).expand(last.shape);
            let [gates, used] = [gates, state.clone()].map(|x| x.mask_fill(is_unused.clone(), 0));
            // A recurrence of single steps, so that a zero gate forgets any state here too.
            let carried =
                scan_states(gates, used.zeros_like(), Some(used), &Scan::along(dim).chunks(1))?;
            b = index_add(converted(b, last.dtype)?, dim, first_steps, carried);
        }
        let states = scan_states(a, b, None, scan)?;
        let mut last = index_select(states.clone(), dim, last_steps);
        if let Some(is_cut) = is_cut.filter(|_| reverse) {
            last = last.mask_fill(is_cut, 0);
        }
        Ok((states, last.mask_where(is_empty, state)))
    }
}

/// The entries of `x` at `steps`, unless it is broadcast along the dim.
fn at<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: usize,
    steps: &Tensor<1, Int>,
) -> Tensor<D, K> {
    if x.dims()[dim] == 1 { x } else { index_select(x, dim, steps.clone()) }
}

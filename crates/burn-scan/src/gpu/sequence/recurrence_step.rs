//! A recurrence with its states, with a unit for each column of each segment.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use crate::call::{RecurrenceInputs, RecurrenceStepCall, Sequences, Spec};
use crate::gpu::arithmetic::opaque::is_infinite;
use crate::gpu::arithmetic::poison::marker;
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor;
use crate::gpu::device::tensor::{FlatTensor, buffer, sequence, types};
use crate::gpu::device::view::FlatView;
use crate::gpu::scan::offsets::{Segments, bind_segments};

pub(crate) fn run(
    call: &RecurrenceStepCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let RecurrenceInputs { b, a, sequences } = call.inputs.name(inputs);
    let Sequences { state: initial, offsets, restarts, .. } = sequences;
    let order = call.order(&specs[0], &specs[1]);
    let [h, last] = [0, 1].map(|place| tensor::output(b, &specs[place], &order));
    let flat = |input, place: usize| FlatTensor::broadcast(input, &order, specs[place].sizes());
    let (segments, [offset, wide]) = bind_segments(offsets, 1, order.len);
    let entries = specs[1].shape[call.dim];
    let per_lane = entries + usize::from(offsets.is_some());
    let units = order.outer * per_lane * order.inner;
    let [state, mask] =
        [initial, restarts].map(|input| input.map_or(DType::F32, |input| input.dtype));
    // SAFETY: a unit keeps to its own column, to steps below `len` and to an entry below `entries`.
    unsafe {
        recurrence_step::launch_unchecked(
            &b.client,
            limits.grid_of_units(units),
            cube_dim(),
            flat(b, 0).view(1),
            flat(a, 0).view(1),
            sequence(initial.map(|initial| flat(initial, 1).view(1))),
            sequence(restarts.map(|restarts| flat(restarts, 0).view(1))),
            segments,
            buffer(&h),
            buffer(&last),
            order.inner,
            per_lane,
            order.inner,
            entries,
            units,
            u32::from(call.reverse),
            marker(last.dtype),
            types([b.dtype, a.dtype, state, mask, offset, wide, h.dtype, last.dtype]),
        );
    }
    vec![h, last]
}

#[cube(launch_unchecked)]
fn recurrence_step<
    B: Numeric,
    G: Numeric,
    S: Numeric,
    M: Numeric,
    I: Numeric,
    W: Numeric,
    H: Numeric,
    A: Numeric,
>(
    b: &FlatView<B, Const<1>>,
    gates: &FlatView<G, Const<1>>,
    initial: &Sequence<FlatView<S, Const<1>>>,
    restarts: &Sequence<FlatView<M, Const<1>>>,
    segments: &Segments<I>,
    h: &mut [H],
    last: &mut [A],
    by_inner: FastDivmod<usize>,
    by_segments: FastDivmod<usize>,
    inner: usize,
    entries: usize,
    units: usize,
    reverse: u32,
    marker: InputScalar,
    #[define(B, G, S, M, I, W, H, A)] _types: [ElemType; 8],
) {
    let is_bad = segments.has_fault::<W>(0usize, segments.count);
    if ABSOLUTE_POS < units {
        let (lane, column) = by_inner.div_mod(ABSOLUTE_POS);
        let (outer, segment) = by_segments.div_mod(lane);
        let entry = (outer * entries + segment) * inner + column;
        let zero = A::from_int(0);
        let mut state = A::from_int(0);
        if initial.len().comptime() > 0 {
            let has_entry = segment < entries;
            let given = A::cast_from(initial[0usize].element(select(has_entry, entry, 0usize)));
            state = select(has_entry, given, zero);
        }
        // With bad offsets, each segment poisons one step. There are no more steps than segments.
        let start = select(is_bad, min(segment, segments.len), segments.start::<W>(segment));
        let end = select(is_bad, min(segment + 1, segments.len), segments.start::<W>(segment + 1));
        for place in start..end {
            let step = select(reverse == 1, start + end - 1 - place, place);
            let flat = (outer * segments.len + step) * inner + column;
            let mut is_cut = false;
            if restarts.len().comptime() > 0 {
                is_cut = restarts[0usize].element(flat) != M::from_int(0);
            }
            let before = select(is_cut && reverse == 0, zero, state);
            let gate = A::cast_from(gates.element(flat));
            let stops = gate == zero || (before == zero && is_infinite::<A>(gate));
            let after = select(stops, zero, gate * before) + A::cast_from(b.element(flat));
            h[flat] = narrow::<A, H>(select(is_bad, marker.get::<A>(), after));
            state = select(is_cut && reverse == 1, zero, after);
        }
        if segment < entries {
            last[entry] = select(is_bad, marker.get::<A>(), state);
        }
    }
}

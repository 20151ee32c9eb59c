//! An [`Operator`], as functions that a kernel can call.

use std::marker::PhantomData;

use cubecl::prelude::*;

use super::traced::{Accumulator, Traced};
use crate::algebra::{self, Element, MAX_OUTPUTS, Operator, OperatorId, Segmented, WithOperator};
use crate::gpu::arithmetic::opaque::{opaque, opaque_vector};

define_size!(pub(crate) Fields);

/// One vector, so that a state can be selected, shared and stored like any value.
pub(crate) type State = Vector<Accumulator, Fields>;

/// The operator that a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScanOp {
    pub operator: OperatorId,
    pub segmented: bool,
    /// Sums in a fixed order are made opaque.
    pinned: bool,
}

impl ScanOp {
    pub fn new(operator: OperatorId, segmented: bool) -> Self {
        Self { operator, segmented, pinned: true }
    }

    pub fn unpinned(self) -> Self {
        Self { pinned: false, ..self }
    }

    pub fn unsegmented(self) -> Self {
        Self { segmented: false, ..self }
    }

    fn fields(self) -> usize {
        self.operator.signature().fields + usize::from(self.segmented)
    }

    /// The size of a [`State`].
    pub fn state_size(self) -> usize {
        self.fields().next_power_of_two()
    }

    fn tracer(self) -> Box<dyn Tracer> {
        self.operator.with(self)
    }
}

/// The kernel's side of an [`Element`].
#[derive(CubeType)]
#[allow(dead_code, reason = "only its expansion is read")]
pub(crate) struct KernelElement {
    pub inputs: Sequence<Accumulator>,
    pub head: bool,
    pub tail: bool,
    pub exclusive: bool,
}

/// A kernel's first call, before which it can use no [`State`]. Returns the operator's identity,
/// given the range of the input's type.
#[cube]
pub(crate) fn set_up<A: Numeric, F: Size>(
    lowest: &InputScalar,
    highest: &InputScalar,
    #[comptime] op: ScanOp,
) -> State {
    declare::<A, F>();
    // Opaque, or a compiler may take its zero times a NaN for zero.
    opaque_vector(identity(lowest.get::<Accumulator>(), highest.get::<Accumulator>(), op))
}

/// Sets what [`Accumulator`] and [`Fields`] stand for in this kernel.
#[cube]
#[allow(clippy::extra_unused_type_parameters, reason = "its expansion uses them")]
fn declare<A: Numeric, F: Size>() {
    intrinsic!(|scope| {
        scope.register_type::<Accumulator>(A::elem_type(scope));
        scope.register_size::<Fields>(F::__expand_value(scope));
    })
}

#[cube]
fn identity(lowest: Accumulator, highest: Accumulator, #[comptime] op: ScanOp) -> State {
    intrinsic!(|scope| {
        let [lowest, highest] = [lowest, highest].map(|value| traced(scope, value));
        pack(op.tracer().identity(lowest, highest), op)
    })
}

#[cube]
pub(crate) fn lift(element: &KernelElement, #[comptime] op: ScanOp) -> State {
    intrinsic!(|scope| pack(op.tracer().lift(&traced_element(scope, element)), op))
}

/// A sum in a fixed order is made opaque, so that no compiler can regroup it with the next.
#[cube]
pub(crate) fn combine(earlier: State, later: State, #[comptime] op: ScanOp) -> State {
    intrinsic!(|scope| {
        let [earlier, later] = [earlier, later].map(|state| unpack(scope, state, op));
        let mut state = op.tracer().combine(earlier, later);
        if op.pinned && op.operator.signature().fixed_order {
            state[0].value = opaque::expand::<Accumulator>(scope, state[0].value);
        }
        pack(state, op)
    })
}

/// The running state before a lane or a segment, given any element of it.
#[cube]
pub(crate) fn start(identity: State, element: &KernelElement, #[comptime] op: ScanOp) -> State {
    intrinsic!(|scope| {
        pack(op.tracer().start(unpack(scope, identity, op), &traced_element(scope, element)), op)
    })
}

#[cube]
pub(crate) fn pass(running: State, total: State, start: State, #[comptime] op: ScanOp) -> State {
    intrinsic!(|scope| {
        let [running, total, start] = [running, total, start].map(|state| unpack(scope, state, op));
        pack(op.tracer().pass(running, total, start), op)
    })
}

#[cube]
pub(crate) fn step(
    running: State,
    element: &KernelElement,
    start: State,
    #[comptime] op: ScanOp,
) -> State {
    intrinsic!(|scope| {
        let [running, start] = [running, start].map(|state| unpack(scope, state, op));
        pack(op.tracer().step(running, &traced_element(scope, element), start), op)
    })
}

/// The total of the first `len` elements by way of a draft, and whether that has failed.
#[cube]
pub(crate) fn draft_total(
    elements: &Sequence<KernelElement>,
    #[comptime] len: usize,
    #[comptime] op: ScanOp,
) -> (State, bool) {
    intrinsic!(|scope| {
        let element =
            |at: usize| traced_element(scope, elements.__expand_index_method(scope, at.into()));
        let (total, has_failed) = op.tracer().draft_total(&Vec::from_iter((0..len).map(element)));
        (pack(total, op), has_failed.value)
    })
}

/// Whether a segment begins among the elements of a segmented `state`.
#[cube]
pub(crate) fn restarts(state: State, #[comptime] op: ScanOp) -> bool {
    state.extract(comptime![op.fields() - 1]) != Accumulator::from_int(0)
}

#[cube]
pub(crate) fn finish(
    state: State,
    element: &KernelElement,
    before: bool,
    start: State,
    #[comptime] op: ScanOp,
) -> Sequence<Accumulator> {
    intrinsic!(|scope| {
        let [state, start] = [state, start].map(|state| unpack(scope, state, op));
        let before = traced(scope, before);
        let mut outputs = Sequence::<Accumulator>::__expand_new(scope);
        for output in op.tracer().finish(state, &traced_element(scope, element), before, start) {
            outputs.__expand_push_method(scope, output.value);
        }
        outputs
    })
}

type Number<'a> = Traced<'a, Accumulator>;
type Unpacked<'a> = algebra::State<Number<'a>>;

fn traced<T>(scope: &Scope, value: NativeExpand<T>) -> Traced<'_, T> {
    Traced { scope, value }
}

fn traced_element<'a>(scope: &'a Scope, element: &KernelElementExpand) -> Element<Number<'a>> {
    let value = |place: usize| *element.inputs.__expand_index_method(scope, place.into());
    Element {
        inputs: std::array::from_fn(|place| traced(scope, value(place))),
        head: traced(scope, element.head),
        tail: traced(scope, element.tail),
        exclusive: traced(scope, element.exclusive),
    }
}

fn unpack(scope: &Scope, state: NativeExpand<State>, op: ScanOp) -> Unpacked<'_> {
    #[cube]
    fn field(state: State, #[comptime] field: usize) -> Accumulator {
        state.extract(field)
    }
    let value = |place: usize| field::expand(scope, state, place.min(op.fields() - 1));
    std::array::from_fn(|place| traced(scope, value(place)))
}

fn pack(fields: Unpacked, op: ScanOp) -> NativeExpand<State> {
    #[cube]
    fn vector(values: &Sequence<Accumulator>) -> State {
        let mut state = State::new(values[0usize]);
        #[unroll]
        for field in 1..values.len().comptime() {
            state.insert(field, values[field]);
        }
        state
    }
    let scope = fields[0].scope;
    let mut values = Sequence::<Accumulator>::__expand_new(scope);
    fields[..op.fields()].iter().for_each(|field| values.__expand_push_method(scope, field.value));
    vector::expand(scope, &values)
}

/// [`Segmented`] behind a pointer, so that the kernels' Rust is compiled once for all operators.
pub(crate) trait Tracer {
    fn identity<'a>(&self, lowest: Number<'a>, highest: Number<'a>) -> Unpacked<'a>;
    fn lift<'a>(&self, element: &Element<Number<'a>>) -> Unpacked<'a>;
    fn combine<'a>(&self, earlier: Unpacked<'a>, later: Unpacked<'a>) -> Unpacked<'a>;
    fn start<'a>(&self, identity: Unpacked<'a>, element: &Element<Number<'a>>) -> Unpacked<'a>;
    fn pass<'a>(
        &self,
        running: Unpacked<'a>,
        total: Unpacked<'a>,
        start: Unpacked<'a>,
    ) -> Unpacked<'a>;
    fn step<'a>(
        &self,
        running: Unpacked<'a>,
        element: &Element<Number<'a>>,
        start: Unpacked<'a>,
    ) -> Unpacked<'a>;
    fn draft_total<'a>(&self, elements: &[Element<Number<'a>>])
    -> (Unpacked<'a>, Traced<'a, bool>);
    fn finish<'a>(
        &self,
        state: Unpacked<'a>,
        element: &Element<Number<'a>>,
        before: Traced<'a, bool>,
        start: Unpacked<'a>,
    ) -> [Number<'a>; MAX_OUTPUTS];
}

impl<O: Operator, const SEGMENTED: bool> Tracer for PhantomData<Segmented<O, SEGMENTED>> {
    fn identity<'a>(&self, lowest: Number<'a>, highest: Number<'a>) -> Unpacked<'a> {
        Segmented::<O, SEGMENTED>::identity(lowest, highest)
    }

    fn lift<'a>(&self, element: &Element<Number<'a>>) -> Unpacked<'a> {
        Segmented::<O, SEGMENTED>::lift(element)
    }

    fn combine<'a>(&self, earlier: Unpacked<'a>, later: Unpacked<'a>) -> Unpacked<'a> {
        Segmented::<O, SEGMENTED>::combine(earlier, later)
    }

    fn start<'a>(&self, identity: Unpacked<'a>, element: &Element<Number<'a>>) -> Unpacked<'a> {
        Segmented::<O, SEGMENTED>::start(identity, element)
    }

    fn pass<'a>(
        &self,
        running: Unpacked<'a>,
        total: Unpacked<'a>,
        start: Unpacked<'a>,
    ) -> Unpacked<'a> {
        Segmented::<O, SEGMENTED>::pass(running, total, start)
    }

    fn step<'a>(
        &self,
        running: Unpacked<'a>,
        element: &Element<Number<'a>>,
        start: Unpacked<'a>,
    ) -> Unpacked<'a> {
        Segmented::<O, SEGMENTED>::step(running, element, start)
    }

    fn draft_total<'a>(
        &self,
        elements: &[Element<Number<'a>>],
    ) -> (Unpacked<'a>, Traced<'a, bool>) {
        let blank = Segmented::<O, SEGMENTED>::blank_draft(elements[0].inputs[0]);
        let draft = elements.iter().fold(blank, Segmented::<O, SEGMENTED>::draft_step);
        Segmented::<O, SEGMENTED>::draft_total(draft)
    }

    fn finish<'a>(
        &self,
        state: Unpacked<'a>,
        element: &Element<Number<'a>>,
        before: Traced<'a, bool>,
        start: Unpacked<'a>,
    ) -> [Number<'a>; MAX_OUTPUTS] {
        Segmented::<O, SEGMENTED>::finish(state, element, before, start)
    }
}

impl WithOperator for ScanOp {
    type Output = Box<dyn Tracer>;

    fn run<O: Operator>(self) -> Self::Output {
        match self.segmented {
            true => Box::new(PhantomData::<Segmented<O, true>>),
            false => Box::new(PhantomData::<Segmented<O, false>>),
        }
    }
}

//! The running states of a loop, each in a float or in a vector.

use std::marker::PhantomData;

use fearless_simd::{Simd, SimdMask};

use crate::algebra::{Element, Fields, MAX_INPUTS, Operator, Value};
use crate::cpu::number::Arithmetic;
use crate::cpu::vector::{Floats, Vector, store};

/// One float of type `T`, or a vector of them.
pub(super) trait Slots<T>: Value {
    const LEN: usize;

    /// Another of the same type as `self`.
    ///
    /// # Safety
    ///
    /// `LEN` floats must be valid to read.
    unsafe fn read(self, from: *const T) -> Self;

    /// # Safety
    ///
    /// `LEN` floats must be valid to write.
    unsafe fn write(self, to: *mut T);

    fn any(mask: Self::Mask) -> bool;
}

impl<T: Arithmetic> Slots<T> for T {
    const LEN: usize = 1;

    #[inline(always)]
    unsafe fn read(self, from: *const T) -> Self {
        // SAFETY: passed on from the caller.
        unsafe { *from }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut T) {
        // SAFETY: passed on from the caller.
        unsafe { *to = self }
    }

    #[inline(always)]
    fn any(mask: bool) -> bool {
        mask
    }
}

impl<S: Simd, F: Floats<S>> Slots<F::Element> for Vector<S, F> {
    const LEN: usize = F::LEN;

    #[inline(always)]
    unsafe fn read(self, from: *const F::Element) -> Self {
        // SAFETY: passed on from the caller.
        unsafe { Self::load(self.floats.token(), from) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut F::Element) {
        // SAFETY: passed on from the caller.
        unsafe { store(self.floats, to) }
    }

    #[inline(always)]
    fn any(mask: F::Mask) -> bool {
        mask.any_true()
    }
}

/// What one step reads.
pub(super) type Inputs<V> = [V; MAX_INPUTS];

/// `N` running states that step together.
pub(super) struct Running<O, T, V, const N: usize> {
    pub states: [Fields<V>; N],
    exclusive: bool,
    types: PhantomData<(O, T)>,
}

impl<O: Operator, T, V: Slots<T>, const N: usize> Running<O, T, V, N> {
    #[inline(always)]
    pub fn resume(states: [Fields<V>; N], exclusive: bool) -> Self {
        Self { states, exclusive, types: PhantomData }
    }

    /// The states before these first steps.
    #[inline(always)]
    pub fn start(first: &[Inputs<V>; N], exclusive: bool) -> Self {
        let like = first[0][0];
        let identity = O::identity(like.constant(f32::NEG_INFINITY), like.constant(f32::INFINITY));
        let mut states = [identity; N];
        for (state, &inputs) in states.iter_mut().zip(first) {
            *state = O::start(identity, &element(inputs));
        }
        Self::resume(states, exclusive)
    }

    /// Takes each state through a step, and gives their outputs.
    #[inline(always)]
    pub fn advance(&mut self, step: &[Inputs<V>; N]) -> [V; N] {
        let mut outputs = [step[0][0]; N];
        for slot in 0..N {
            outputs[slot] = O::plain_step(self.states[slot][0], &element(step[slot]));
        }
        // Handling special values would double the time for which each step waits for the last.
        let mut sum = outputs[0];
        for &output in &outputs[1..] {
            sum = sum.plus(output);
        }
        if V::any(sum.minus(sum).is_nan()) {
            std::hint::cold_path();
            for slot in 0..N {
                let (before, element) = (self.states[slot], element(step[slot]));
                let after = O::step(before, &element);
                self.states[slot] = after;
                outputs[slot] = O::finish(if self.exclusive { before } else { after }, &element)[0];
            }
        } else {
            for (state, output) in self.states.iter_mut().zip(&mut outputs) {
                let before = std::mem::replace(&mut state[0], *output);
                if self.exclusive {
                    *output = before;
                }
            }
        }
        outputs
    }
}

/// A forward pass reads none of the flags.
#[inline(always)]
fn element<V: Value>(inputs: Inputs<V>) -> Element<V> {
    let unset = inputs[0].constant(1.).is_zero();
    Element { inputs, head: unset, tail: unset, exclusive: unset }
}

//! A few steps of a few vectors of a wide tile's columns, in registers.

use fearless_simd::{Simd, SimdMask};

use super::states::StateRows;
use super::{LEVELS, WideScan};
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{Element, MAX_INPUTS, Operator, Segmented, State, Value};
use crate::cpu::prefetch;
use crate::cpu::scan::kernel::step::Place;
use crate::cpu::vector::{Floats, Vector, store};

/// The vectors in a block: with AVX2, a cache line.
pub(super) const VECTORS: usize = 2;

type Plain<O> = Segmented<O, false>;

/// For each vector of a block, the leaf's state after `N` more steps, and their outputs.
pub(super) struct Scanned<F, const N: usize> {
    locals: [State<F>; VECTORS],
    outputs: [[F; N]; VECTORS],
}

impl<O: Operator, S: Simd, F: Floats<S>> WideScan<O, S, F> {
    /// Guards would be most of a product's work, and change only results that are not finite without.
    ///
    /// # Safety
    ///
    /// `N` steps of a block from this place on must be in the tile, and its columns in the rows.
    #[inline(always)]
    pub(super) unsafe fn scan_block<const N: usize>(
        &self,
        place: Place,
        local: &StateRows,
        prefixes: &[StateRows],
    ) -> Scanned<F, N> {
        if const { !O::SIGNATURE.fixed_order && !O::SIGNATURE.selects } {
            // SAFETY: passed on from the caller.
            let scanned = unsafe { self.scan_vectors::<N, false>(place, local, prefixes) };
            // A sum is finite only if all of its terms are.
            let [mut left, mut right] = [scanned.locals[0][0], scanned.locals[1][0]];
            if O::SIGNATURE.affine {
                (left, right) = (left + scanned.locals[0][1], right + scanned.locals[1][1]);
            }
            for step in 0..N {
                (left, right) = (left + scanned.outputs[0][step], right + scanned.outputs[1][step]);
            }
            if (left + right).is_finite().all_true() {
                return scanned;
            }
            std::hint::cold_path();
        }
        // SAFETY: passed on from the caller.
        unsafe { self.scan_vectors::<N, true>(place, local, prefixes) }
    }

    /// # Safety
    ///
    /// As for [`Self::scan_block`].
    #[inline(always)]
    unsafe fn scan_vectors<const N: usize, const GUARDED: bool>(
        &self,
        place @ [_, first, column]: Place,
        local: &StateRows,
        prefixes: &[StateRows],
    ) -> Scanned<F, N> {
        let identity = Vector::<S, F, GUARDED>::of_each(self.identity);
        // SAFETY: passed on from the caller.
        let elements = unsafe { self.read::<N, GUARDED>(place, identity[0].constant(0)) };
        let mut locals = [identity; VECTORS];
        if !first.is_multiple_of(FAN_OUT) {
            for (vector, state) in locals.iter_mut().enumerate() {
                // SAFETY: the caller vouches for these columns.
                *state = unsafe { self.load(local, column + vector * F::LEN) };
            }
        }
        let (mut before, mut states) = ([[identity; N]; VECTORS], [[identity; N]; VECTORS]);
        for (vector, local) in locals.iter_mut().enumerate() {
            for step in 0..N {
                before[vector][step] = *local;
                *local = Plain::<O>::combine(*local, Plain::<O>::lift(&elements[vector][step]));
                states[vector][step] = *local;
            }
        }
        if self.options.exclusive {
            states = before;
        }
        // Where the order is free, there is one at most.
        for rows in prefixes.iter().take(if O::SIGNATURE.fixed_order { LEVELS } else { 1 }) {
            for (vector, states) in states.iter_mut().enumerate() {
                // SAFETY: the caller vouches for these columns.
                let prefix = unsafe { self.load(rows, column + vector * F::LEN) };
                for state in states {
                    *state = Plain::<O>::combine(prefix, *state);
                }
            }
        }
        let mut outputs = [[self.identity[0]; N]; VECTORS];
        for vector in 0..VECTORS {
            for step in 0..N {
                let [first, second, _] = states[vector][step];
                outputs[vector][step] =
                    O::finish([first, second], &elements[vector][step])[0].floats;
            }
        }
        Scanned { locals: [Vector::each(locals[0]), Vector::each(locals[1])], outputs }
    }

    /// # Safety
    ///
    /// As for [`Self::scan_block`].
    #[inline(always)]
    unsafe fn read<const N: usize, const GUARDED: bool>(
        &self,
        [lane, first, column]: Place,
        zero: Vector<S, F, GUARDED>,
    ) -> [[Element<Vector<S, F, GUARDED>>; N]; VECTORS] {
        let never = !zero.is_zero();
        let exclusive = !zero.constant(self.options.exclusive.into()).is_zero();
        let blank = Element { inputs: [zero; MAX_INPUTS], head: never, tail: never, exclusive };
        let mut elements = [[blank; N]; VECTORS];
        for (input, tensor) in self.tile.inputs.iter().enumerate().take(O::SIGNATURE.inputs.len()) {
            // One that the call leaves out is the same few zeros for every block.
            let is_required = input < O::SIGNATURE.required_inputs;
            let stride = if is_required { 1 } else { tensor.column as usize };
            for step in 0..N {
                let from = tensor.at(lane, first + step, 0).wrapping_add(column * stride);
                if is_required && self.tile.prefetches {
                    prefetch::lines::<_, 1>(from.wrapping_offset(tensor.ahead));
                }
                for (vector, elements) in elements.iter_mut().enumerate() {
                    // SAFETY: the caller vouches for these elements.
                    let values = unsafe { Vector::load(self.simd, from.add(vector * F::LEN)) };
                    elements[step].inputs[input] = values;
                }
            }
        }
        elements
    }

    /// Keeps the leaf's states if it is given their rows.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_block`], and no other thread may be using the elements if it `writes`.
    #[inline(always)]
    pub(super) unsafe fn write<const N: usize>(
        &self,
        [lane, first, column]: Place,
        local: Option<&StateRows>,
        Scanned { locals, outputs }: Scanned<F, N>,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            if let Some(local) = local {
                for (vector, state) in locals.iter().enumerate() {
                    Self::store(*state, local, column + vector * F::LEN);
                }
            }
            if self.options.writes {
                for step in 0..N {
                    let to = self.tile.output.at(lane, first + step, 0).add(column);
                    for (vector, outputs) in outputs.iter().enumerate() {
                        store(outputs[step], to.add(vector * F::LEN));
                    }
                }
            }
        }
    }
}

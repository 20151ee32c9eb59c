//! A few steps of a few vectors of a wide tile's columns, in registers.

use fearless_simd::Simd;

use super::{LEVELS, StateRow, WideScan};
use crate::algebra::tree::FAN_OUT;
use crate::algebra::{Operator, fields};
use crate::cpu::scan::kernel::step::Place;
use crate::cpu::vector::{Floats, Vector, store};
use crate::cpu::{inlined, prefetch};

/// The vectors in a block: with AVX2, a cache line.
pub(super) const VECTORS: usize = 2;

/// For each vector of a block, the leaf's state after `N` more steps, and their outputs.
pub(super) struct Scanned<S, F, const N: usize> {
    locals: [Vector<S, F>; VECTORS],
    outputs: [[Vector<S, F>; N]; VECTORS],
}

impl<O: Operator, S: Simd, F: Floats<S>> WideScan<O, S, F> {
    /// For the operators that take direct tiles, an element, a state and an output are the same thing.
    #[inline(always)]
    pub(super) fn combine(earlier: Vector<S, F>, later: Vector<S, F>) -> Vector<S, F> {
        O::combine(fields([earlier]), fields([later]))[0]
    }

    /// # Safety
    ///
    /// `N` steps of a block from this place on must be in the tile, and its columns in the rows.
    #[inline(always)]
    pub(super) unsafe fn scan_block<const N: usize>(
        &self,
        [lane, first, column]: Place,
        local: StateRow<F::Element>,
        prefixes: &[StateRow<F::Element>],
    ) -> Scanned<S, F, N> {
        let load = inlined(
            #[inline(always)]
            |from: *mut F::Element, vector: usize| {
                // SAFETY: the caller vouches for this block of each step and of each row.
                unsafe { Vector::load(self.simd, from.add(column + vector * F::LEN)) }
            },
        );
        let mut locals = [self.identity; VECTORS];
        if !first.is_multiple_of(FAN_OUT) {
            for (vector, state) in locals.iter_mut().enumerate() {
                *state = load(local, vector);
            }
        }
        let (input, mut outputs) = (&self.tile.inputs[0], [[self.identity; N]; VECTORS]);
        let mut before = outputs;
        for step in 0..N {
            let from = input.at(lane, first + step, 0);
            if self.tile.prefetches {
                prefetch::lines::<_, 1>(from.wrapping_add(column).wrapping_offset(input.ahead));
            }
            for (vector, local) in locals.iter_mut().enumerate() {
                before[vector][step] = *local;
                *local = Self::combine(*local, load(from, vector));
                outputs[vector][step] = *local;
            }
        }
        if self.options.exclusive {
            outputs = before;
        }
        // Where the order is free, there is one at most.
        for &row in prefixes.iter().take(if O::SIGNATURE.fixed_order { LEVELS } else { 1 }) {
            for (vector, states) in outputs.iter_mut().enumerate() {
                let prefix = load(row, vector);
                for state in states {
                    *state = Self::combine(prefix, *state);
                }
            }
        }
        Scanned { locals, outputs }
    }

    /// Keeps the leaf's states if it is given their row.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_block`], and no other thread may be using the elements if it `writes`.
    #[inline(always)]
    pub(super) unsafe fn write<const N: usize>(
        &self,
        [lane, first, column]: Place,
        local: Option<StateRow<F::Element>>,
        Scanned { locals, outputs }: Scanned<S, F, N>,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            if let Some(local) = local {
                for (vector, state) in locals.iter().enumerate() {
                    store(state.floats, local.add(column + vector * F::LEN));
                }
            }
            if self.options.writes {
                for step in 0..N {
                    let to = self.tile.output.at(lane, first + step, 0).add(column);
                    for (vector, outputs) in outputs.iter().enumerate() {
                        store(outputs[step].floats, to.add(vector * F::LEN));
                    }
                }
            }
        }
    }

    /// Sets `to` to `later` with each of `earlier` prepended in turn.
    ///
    /// # Safety
    ///
    /// They must have the tile's columns, and those that fill its last vector.
    #[inline(always)]
    pub(super) unsafe fn prepend_rows(
        &self,
        earlier: &[StateRow<F::Element>],
        later: StateRow<F::Element>,
        to: StateRow<F::Element>,
    ) {
        for column in (0..self.tile.columns).step_by(F::LEN) {
            // SAFETY: passed on from the caller.
            unsafe {
                let mut state = Vector::load(self.simd, later.add(column));
                for row in earlier {
                    state = Self::combine(Vector::load(self.simd, row.add(column)), state);
                }
                store(state.floats, to.add(column));
            }
        }
    }
}

//! The states of a wide tile's columns, which wait in scratch rows.

use fearless_simd::Simd;

use super::WideScan;
use crate::algebra::{MAX_FIELDS, Operator, Segmented, State};
use crate::cpu::vector::{Floats, Vector, store};

/// Where each field of the columns' states begins.
pub(super) type StateRows = [*mut u8; MAX_FIELDS];

impl<O: Operator, S: Simd, F: Floats<S>> WideScan<O, S, F> {
    /// Sets `to` to `later` with each of `earlier` prepended in turn.
    ///
    /// # Safety
    ///
    /// They must have the tile's columns, and those that fill its last vector.
    #[inline(always)]
    pub(super) unsafe fn prepend_rows(
        &self,
        earlier: &[StateRows],
        later: &StateRows,
        to: &StateRows,
    ) {
        for column in (0..self.tile.columns).step_by(F::LEN) {
            // SAFETY: passed on from the caller.
            unsafe {
                let mut state = self.load::<true>(later, column);
                for rows in earlier {
                    state = Segmented::<O, false>::combine(self.load(rows, column), state);
                }
                Self::store(Vector::each(state), to, column);
            }
        }
    }

    /// # Safety
    ///
    /// The rows must have a vector of columns from this one on.
    #[inline(always)]
    pub(super) unsafe fn load<const GUARDED: bool>(
        &self,
        rows: &StateRows,
        column: usize,
    ) -> State<Vector<S, F, GUARDED>> {
        let mut state = Vector::of_each(self.identity);
        for (field, row) in state.iter_mut().zip(rows).take(Self::FIELDS) {
            // SAFETY: passed on from the caller.
            *field = unsafe { Vector::load(self.simd, row.cast::<F::Element>().add(column)) };
        }
        state
    }

    /// # Safety
    ///
    /// As for [`Self::load`], and the rows must be valid to write.
    #[inline(always)]
    pub(super) unsafe fn store(state: State<F>, rows: &StateRows, column: usize) {
        for (field, row) in state.iter().zip(rows).take(Self::FIELDS) {
            // SAFETY: passed on from the caller.
            unsafe { store(*field, row.cast::<F::Element>().add(column)) }
        }
    }
}

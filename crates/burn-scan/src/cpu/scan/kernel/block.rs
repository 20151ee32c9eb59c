//! Operations on a block of slots, each a loop that the compiler vectorises.

use super::OperatorKernel;
use crate::algebra::{Element, MAX_FIELDS, MAX_INPUTS, MAX_OUTPUTS, Operator, Segmented, State};
use crate::cpu::number::Accumulator;
use crate::cpu::scan::matrix::{BLOCK, Matrix};
use crate::cpu::scan::tile::TileBlocks;

/// The states of a block of slots.
#[derive(Clone, Copy)]
pub(super) struct States<V, const N: usize = BLOCK>([[V; N]; MAX_FIELDS]);

impl<V: Copy, const N: usize> States<V, N> {
    #[inline(always)]
    pub fn all(state: State<V>) -> Self {
        Self([[state[0]; N], [state[1]; N], [state[2]; N], [state[3]; N], [state[4]; N]])
    }

    #[inline(always)]
    pub fn of([first, second, third, fourth, fifth]: Block<V, N>) -> Self {
        Self([*first, *second, *third, *fourth, *fifth])
    }

    #[inline(always)]
    pub fn field(&self, field: usize) -> [V; N] {
        self.0[field]
    }

    #[inline(always)]
    pub fn field_mut(&mut self, field: usize) -> &mut [V; N] {
        &mut self.0[field]
    }

    #[inline(always)]
    pub fn get(&self, slot: usize) -> State<V> {
        [self.0[0][slot], self.0[1][slot], self.0[2][slot], self.0[3][slot], self.0[4][slot]]
    }

    /// Sets a slot's first `fields`.
    #[inline(always)]
    pub fn set(&mut self, slot: usize, state: State<V>, fields: usize) {
        for (field, &value) in state.iter().enumerate().take(fields) {
            self.0[field][slot] = value;
        }
    }
}

/// The states of a block of slots, where they lie in a matrix.
pub(super) type Block<'a, V, const N: usize = BLOCK> = [&'a [V; N]; MAX_FIELDS];

/// One row of a block of a tile's slots.
pub(super) struct Elements<'a, V, const N: usize = BLOCK> {
    inputs: [&'a [V; N]; MAX_INPUTS],
    head: &'a [V; N],
    tail: &'a [V; N],
}

impl<'a, V, const N: usize> Elements<'a, V, N> {
    /// For an operator that reads neither flag.
    #[inline(always)]
    pub fn without_flags(inputs: [&'a [V; N]; MAX_INPUTS]) -> Self {
        Self { inputs, head: inputs[0], tail: inputs[0] }
    }
}

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    #[inline(always)]
    pub(super) fn elements<'a>(tile: &'a TileBlocks<V>, row: usize, at: usize) -> Elements<'a, V> {
        let signature = O::SIGNATURE;
        let filler = tile.values[0].get(row, at);
        let mut inputs = [filler; MAX_INPUTS];
        let count = signature.element_inputs();
        for (input, matrix) in inputs.iter_mut().zip(&tile.values).take(count) {
            *input = matrix.get(row, at);
        }
        Elements {
            inputs,
            head: if SEGMENTED { tile.head.get(row, at) } else { filler },
            tail: if signature.reads_ahead.is_some() { tile.tail.get(row, at) } else { filler },
        }
    }

    #[inline(always)]
    pub(super) fn element<const N: usize>(
        Elements { inputs, head, tail }: &Elements<V, N>,
        slot: usize,
        exclusive: bool,
    ) -> Element<V> {
        Element {
            inputs: [inputs[0][slot], inputs[1][slot], inputs[2][slot], inputs[3][slot]],
            head: SEGMENTED && !head[slot].is_zero(),
            tail: !tail[slot].is_zero(),
            exclusive,
        }
    }

    #[inline(always)]
    pub(super) fn keep_outputs(
        results: &mut [[V; BLOCK]; MAX_OUTPUTS],
        slot: usize,
        values: [V; MAX_OUTPUTS],
    ) {
        for (result, &value) in results.iter_mut().zip(&values).take(O::SIGNATURE.outputs) {
            result[slot] = value;
        }
    }

    /// Writes the first `outputs` of the results over the inputs.
    #[inline(always)]
    pub(super) fn store_outputs(
        tile: &mut TileBlocks<V>,
        row: usize,
        at: usize,
        results: &[[V; BLOCK]; MAX_OUTPUTS],
        outputs: usize,
    ) {
        for (output, result) in results.iter().enumerate().take(O::SIGNATURE.outputs) {
            if output == 0 || output < outputs {
                tile.values[output].set(row, at, *result);
            }
        }
    }

    /// Changes each state of a block.
    #[inline(always)]
    fn update<const N: usize>(
        states: &mut States<V, N>,
        change: impl Fn(usize, State<V>) -> State<V>,
    ) {
        for slot in 0..N {
            let state = change(slot, states.get(slot));
            states.set(slot, state, Self::FIELDS);
        }
    }

    /// Combines each slot's element into its state.
    #[inline(always)]
    pub(super) fn advance<const N: usize>(
        states: &mut States<V, N>,
        elements: &Elements<V, N>,
        exclusive: bool,
    ) {
        Self::update(
            states,
            #[inline(always)]
            |slot, state| {
                let element = Self::element(elements, slot, exclusive);
                Self::combine(state, Segmented::<O, SEGMENTED>::lift(&element))
            },
        );
    }

    /// There is an `earlier` state for each slot, or one for all.
    #[inline(always)]
    pub(super) fn prepend<const N: usize, const M: usize>(
        earlier: &States<V, N>,
        states: &mut States<V, M>,
    ) {
        Self::update(
            states,
            #[inline(always)]
            |slot, state| Self::combine(earlier.get(slot % N), state),
        );
    }

    #[inline(always)]
    pub(super) fn fields<const N: usize>(matrix: &Matrix<V>, at: usize) -> Block<'_, V, N> {
        let field = |field: usize| matrix.block(field.min(Self::FIELDS - 1), at);
        [field(0), field(1), field(2), field(3), field(4)]
    }

    #[inline(always)]
    pub(super) fn read<const N: usize>(matrix: &Matrix<V>, at: usize) -> States<V, N> {
        States::of(Self::fields(matrix, at))
    }

    #[inline(always)]
    pub(super) fn write<const N: usize>(states: &States<V, N>, matrix: &mut Matrix<V>, at: usize) {
        for field in 0..Self::FIELDS {
            matrix.blocks().set(field, at, states.0[field]);
        }
    }
}

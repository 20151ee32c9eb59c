//! One step of a few columns of a direct tile.

use super::OperatorKernel;
use super::block::{Elements, States};
use crate::algebra::{MAX_INPUTS, Operator, Segmented, State};
use crate::cpu::number::Accumulator;
use crate::cpu::prefetch;
use crate::cpu::scan::direct::DirectTile;
use crate::cpu::scan::registers::{LEAVES, STEPS, Shuffles};

/// A lane, a step and the first of the columns.
pub(super) type Place = [usize; 3];

/// A leaf of `N` columns that is being scanned.
pub(super) struct Leaf<V, const N: usize, F> {
    pub local: States<V, N>,
    /// Prepends all that comes before the leaf.
    pub prepend: F,
    pub identity: State<V>,
    pub exclusive: bool,
    pub writes: bool,
}

impl<O: Operator, V: Accumulator, const SEGMENTED: bool> OperatorKernel<O, V, SEGMENTED> {
    /// # Safety
    ///
    /// The `N` elements must be in the tile, and adjacent unless `STRIDED`. No other thread may be
    /// writing them, nor reading them if the leaf `writes`.
    #[inline(always)]
    pub(super) unsafe fn scan_step<const N: usize, const STRIDED: bool>(
        tile: &DirectTile<V>,
        [lane, step, column]: Place,
        leaf: &mut Leaf<V, N, impl Fn(&mut States<V, N>)>,
    ) {
        let mut values = [[V::zeroed(); N]; MAX_INPUTS];
        for (values, input) in values.iter_mut().zip(&tile.inputs).take(O::SIGNATURE.inputs.len()) {
            let from = input.at(lane, step, column);
            if STRIDED {
                // SAFETY: the caller vouches for these elements.
                *values = unsafe { gather(from, input.column) };
            } else {
                prefetch::lines::<V, N>(from.wrapping_offset(input.ahead));
                // SAFETY: the caller vouches for these elements.
                *values = unsafe { from.cast::<[V; N]>().read() };
            }
        }
        let inputs = [&values[0], &values[1], &values[2], &values[3]];
        if !leaf.writes {
            let elements = &Elements::without_flags(inputs);
            return Self::advance(&mut leaf.local, elements, leaf.exclusive);
        }
        let results = Self::outputs(inputs, leaf);
        let to = tile.output.at(lane, step, column);
        if STRIDED {
            // Hidden, or the compiler would see no reason to compute them in a vector.
            let results = if N > 1 { std::hint::black_box(&results) } else { &results };
            for (slot, &result) in (0..).zip(results) {
                // SAFETY: the caller vouches for these elements.
                unsafe { to.offset(slot * tile.output.column).write(result) }
            }
        } else {
            // SAFETY: the caller vouches for these elements.
            unsafe { to.cast::<[V; N]>().write(results) }
        }
    }

    /// Four steps of eight columns, each of which is a run of memory in the output.
    ///
    /// # Safety
    ///
    /// As for [`Self::scan_step`], of each step. Elements must have 4 bytes, and the leaf must write.
    #[inline(always)]
    pub(super) unsafe fn scan_four_steps(
        shuffles: impl Shuffles,
        tile: &DirectTile<V>,
        [lane, first, column]: Place,
        leaf: &mut Leaf<V, LEAVES, impl Fn(&mut States<V, LEAVES>)>,
    ) {
        let reverse = tile.output.step < 0;
        let lowest = if reverse { first + STEPS - 1 } else { first };
        let in_order =
            |[a, b, c, d]: [[V; LEAVES]; STEPS]| if reverse { [d, c, b, a] } else { [a, b, c, d] };
        let mut values = [[[V::zeroed(); LEAVES]; STEPS]; MAX_INPUTS];
        for (values, input) in values.iter_mut().zip(&tile.inputs).take(O::SIGNATURE.inputs.len()) {
            let from = input.at(lane, lowest, column);
            // The next tile's memory, in order, at the pace at which this one's is used.
            let done = (column * tile.steps + first * LEAVES) as isize;
            prefetch::lines::<V, { STEPS * LEAVES }>(
                input.at(lane, 0, 0).wrapping_offset(input.ahead + done * input.step.abs()),
            );
            // SAFETY: the caller vouches for these elements, which are runs or one for all steps.
            *values = unsafe {
                match input.step {
                    0 => [shuffles.hidden(gather(from, input.column)); STEPS],
                    _ => in_order(shuffles.load(from, input.column)),
                }
            };
        }
        let [first, second, third, fourth] = &values;
        let mut results = [[V::zeroed(); LEAVES]; STEPS];
        for (step, results) in results.iter_mut().enumerate() {
            *results =
                Self::outputs([&first[step], &second[step], &third[step], &fourth[step]], leaf);
        }
        // SAFETY: the caller vouches for these elements.
        unsafe {
            shuffles.store(
                in_order(results),
                tile.output.at(lane, lowest, column),
                tile.output.column,
            )
        }
    }

    #[inline(always)]
    fn outputs<const N: usize>(
        inputs: [&[V; N]; MAX_INPUTS],
        leaf: &mut Leaf<V, N, impl Fn(&mut States<V, N>)>,
    ) -> [V; N] {
        let Leaf { identity, exclusive, .. } = *leaf;
        let (elements, mut seen) = (&Elements::without_flags(inputs), leaf.local);
        Self::advance(&mut leaf.local, elements, exclusive);
        if !exclusive {
            seen = leaf.local;
        }
        (leaf.prepend)(&mut seen);
        let mut results = [V::zeroed(); N];
        for (slot, result) in results.iter_mut().enumerate() {
            let (state, element) = (seen.get(slot), Self::element(elements, slot, exclusive));
            *result = Segmented::<O, SEGMENTED>::finish(state, &element, exclusive, identity)[0];
        }
        results
    }
}

/// # Safety
///
/// The `N` elements must be valid to read.
#[inline(always)]
unsafe fn gather<V: Accumulator, const N: usize>(first: *const V, stride: isize) -> [V; N] {
    let mut values = [V::zeroed(); N];
    for (place, value) in (0..).zip(&mut values) {
        // SAFETY: the caller vouches for it.
        *value = unsafe { *first.offset(place * stride) };
    }
    values
}

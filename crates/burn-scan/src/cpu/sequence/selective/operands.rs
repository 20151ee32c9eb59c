//! A call's inputs, and how its work is cut into tasks, blocks of channels and tiles of steps.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::Level;

use crate::call::shared::refusal::Result;
use crate::call::{LOWEST_RATE, SelectiveCall, SelectiveInputs, SelectiveSizes, Sequences};
use crate::cpu::View;
use crate::cpu::memory::scratch;
use crate::cpu::memory::view::Source;
use crate::cpu::memory::writer::{Region, RowWriter};
use crate::cpu::parallel::threads_for;
use crate::cpu::scan::offsets;
use crate::cpu::simd::block::{Block, WIDEST};
use crate::cpu::simd::number::{Accumulator, Number};

/// The steps that are loaded together, and that the backward pass computes again together.
pub(super) const TILE: usize = 16;

pub(super) type Tile<B> = [B; TILE];

pub(super) struct Operands<'a, V: Number> {
    pub sizes: SelectiveSizes,
    /// Each one's steps, counted through the batch.
    pub sequences: Vec<Range<usize>>,
    pub u: Source<'a, V>,
    pub delta: Source<'a, V>,
    pub a: Source<'a, V>,
    pub initial: Option<Source<'a, V>>,
    pub of_output: Option<Source<'a, V>>,
    pub of_last: Option<Source<'a, V>>,
    b: Cow<'a, [V]>,
    c: Cow<'a, [V]>,
    restarts: Option<Cow<'a, [u8]>>,
    reverse: bool,
}

/// A run of the channels of one group, in one or more sequences.
#[derive(Clone)]
pub(super) struct Task {
    pub sequences: Range<usize>,
    pub group: usize,
    pub channels: Range<usize>,
}

/// One step of a group.
pub(super) struct Step<'a, V> {
    pub b: &'a [V],
    pub c: &'a [V],
    /// Whether the state becomes zero just before this step, or just after it, in scan order.
    pub cut_before: bool,
    pub cut_after: bool,
}

impl<'a, V: Accumulator> Operands<'a, V> {
    pub fn new(call: &SelectiveCall, inputs: &'a [View], simd_level: Level) -> Result<Self> {
        let sizes = View::sizes_of(call, inputs)?;
        let SelectiveInputs { u, delta, a, b, c, sequences } = call.inputs.name(inputs);
        let Sequences { state: initial, offsets, restarts, of_output, of_last } = sequences;
        let whole = |view: &'a View| view.rows::<V>(view.spec.sizes(), simd_level);
        Ok(Self {
            sizes,
            sequences: offsets::sequences(offsets, [sizes.batch, sizes.len], simd_level)?,
            u: whole(u),
            delta: whole(delta),
            a: whole(a),
            b: whole(b).to_dense(),
            c: whole(c).to_dense(),
            of_output: of_output.map(whole),
            of_last: of_last.map(whole),
            initial: initial.map(|view| view.rows(&sizes.of_states(), simd_level)),
            restarts: restarts.map(|mask| mask.rows(&sizes.of_restarts(), simd_level).to_dense()),
            reverse: call.reverse,
        })
    }

    /// A task sums the gradients of `b` and `c` over its own channels. With this many, those partial
    /// sums take half as much memory as `u`. It does not depend on the threads, so no bit does.
    fn channels_in_task(&self) -> usize {
        (4 * self.sizes.states).next_multiple_of(WIDEST)
    }

    pub fn tasks_in_group(&self) -> usize {
        self.sizes.channels_in_group().div_ceil(self.channels_in_task())
    }

    /// It sums the gradient of `a` over its own sequences too. Short ones share a task, so that those sums stay
    /// smaller than `u`.
    fn sequences_in_task(&self) -> usize {
        (4 * self.sizes.states * self.sequences.len()).div_ceil(self.sizes.steps())
    }

    /// How many runs of sequences there are.
    pub fn runs(&self) -> usize {
        self.sequences.len().div_ceil(self.sequences_in_task())
    }

    /// Tasks are numbered by sequence, then by group, then by channel.
    pub fn task(&self, number: usize) -> Task {
        let (lane, place) = (number / self.tasks_in_group(), number % self.tasks_in_group());
        let (run, group) = (lane / self.sizes.groups, lane % self.sizes.groups);
        let [first, end] = [group, group + 1].map(|group| group * self.sizes.channels_in_group());
        let start = first + place * self.channels_in_task();
        let [low, high] =
            [run, run + 1].map(|run| self.sequences.len().min(run * self.sequences_in_task()));
        Task {
            sequences: low..high,
            group,
            channels: start..end.min(start + self.channels_in_task()),
        }
    }

    pub fn tasks(&self) -> usize {
        self.runs() * self.sizes.groups * self.tasks_in_group()
    }

    /// The steps of a task's sequences, counted through the batch.
    pub fn steps(&self, task: &Task) -> Range<usize> {
        self.sequences[task.sequences.start].start..self.sequences[task.sequences.end - 1].end
    }

    /// A task's part of a tensor with the shape of `u`, and its part of the states.
    pub fn regions(&self, task: &Task) -> [Region; 2] {
        let SelectiveSizes { channels, states, entries, .. } = self.sizes;
        let with_states = task.sequences.start..task.sequences.end.min(entries);
        [(self.steps(task), 1), (with_states, states)]
            .map(|(rows, width)| Region::of_groups(rows, task.channels.clone(), channels, width))
    }

    pub fn threads(&self) -> usize {
        threads_for(self.u.elements.saturating_mul(self.sizes.states))
    }

    /// `copies` blocks of zeros for each state.
    pub fn zeros<B: Block>(&self, zero: B, copies: usize) -> Vec<B> {
        scratch::filled(copies.saturating_mul(self.sizes.states), || zero)
    }
}

impl Task {
    pub fn blocks<'a, B: Block>(
        &self,
        zero: B,
        operands: &'a Operands<'a, B::Element>,
    ) -> impl Iterator<Item = Walk<'a, B>> {
        let blocks = self.channels.clone().step_by(B::LEN);
        blocks.flat_map(move |start| {
            self.sequences.clone().map(move |sequence| Walk {
                zero,
                operands,
                sequence,
                group: self.group,
                channels: start..self.channels.end.min(start + B::LEN),
            })
        })
    }
}

/// A block of channels in one sequence. A *place* counts its steps in scan order.
pub(super) struct Walk<'a, B: Block> {
    pub zero: B,
    pub operands: &'a Operands<'a, B::Element>,
    sequence: usize,
    group: usize,
    pub channels: Range<usize>,
}

impl<'a, V: Accumulator, B: Block<Element = V>> Walk<'a, B> {
    /// The places in each tile.
    pub fn tiles(
        &self,
    ) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator + use<V, B> {
        let len = self.operands.sequences[self.sequence].len();
        (0..len).step_by(TILE).map(move |start| start..len.min(start + TILE))
    }

    /// The step at a place, counted through the batch.
    #[inline(always)]
    pub fn index(&self, place: usize) -> usize {
        let steps = &self.operands.sequences[self.sequence];
        if self.operands.reverse { steps.end - 1 - place } else { steps.start + place }
    }

    #[inline(always)]
    pub fn step(&self, place: usize) -> Step<'a, V> {
        let (operands, index) = (self.operands, self.index(place));
        let states = operands.sizes.states;
        let row = (index * operands.sizes.groups + self.group) * states;
        let is_cut = operands.restarts.as_ref().is_some_and(|restarts| restarts[index] != 0);
        Step {
            b: &operands.b[row..][..states],
            c: &operands.c[row..][..states],
            cut_before: is_cut && !operands.reverse,
            cut_after: is_cut && operands.reverse,
        }
    }

    fn flat(&self, place: usize) -> usize {
        self.index(place) * self.operands.sizes.channels + self.channels.start
    }

    /// Reads a tensor with the shape of `u`. Channels past the block's last are zero.
    pub fn load(&self, source: &Source<V>, places: Range<usize>) -> Tile<B> {
        let mut tile = [self.zero; TILE];
        for (block, place) in tile.iter_mut().zip(places) {
            let (flat, width) = (self.flat(place), self.channels.len());
            *block = match source.borrow(flat, width).filter(|_| width == B::LEN) {
                Some(values) => self.zero.load(values),
                None => {
                    let mut values = [V::zeroed(); WIDEST];
                    source.read(flat, &mut values[..width]);
                    self.zero.load(&values)
                }
            };
        }
        tile
    }

    /// Writes a tensor with the shape of `u`.
    pub fn store(&self, writer: &RowWriter<V>, places: Range<usize>, tile: &Tile<B>) {
        for (&block, place) in tile.iter().zip(places) {
            writer.write_from(
                self.index(place),
                self.channels.start,
                &channels(block)[..self.channels.len()],
            );
        }
    }

    /// The sequence's entry in the states, unless it is what follows the last offset.
    pub fn entry(&self) -> Option<usize> {
        (self.sequence < self.operands.sizes.entries).then_some(self.sequence)
    }

    /// Reads one entry of `[entries, channels, states]` as a block for each state, or else zeros.
    pub fn load_states(&self, from: Option<(&Source<V>, usize)>, states: &mut [B]) {
        let Some((source, entry)) = from else { return states.fill(self.zero) };
        let count = states.len();
        let mut rows = scratch::zeroed(B::LEN * count);
        source.read(self.first_state(entry), &mut rows[..self.channels.len() * count]);
        for (state, block) in states.iter_mut().enumerate() {
            let mut values = [V::zeroed(); WIDEST];
            values.iter_mut().zip(rows.chunks(count)).for_each(|(value, row)| *value = row[state]);
            *block = self.zero.load(&values);
        }
    }

    /// A rate of `-inf` is made finite, so that its product with a gradient of zero is zero.
    pub fn load_rates(&self, a: &mut [B]) {
        self.load_states(Some((&self.operands.a, 0)), a);
        let lowest = self.zero.constant(LOWEST_RATE);
        a.iter_mut().for_each(|a| *a = B::choose(lowest.at_least(*a), lowest, *a));
    }

    /// Whether several steps run from one end of these places to the other, with no cut.
    pub fn is_unbroken(&self, mut places: Range<usize>) -> bool {
        let restarts = self.operands.restarts.as_ref();
        places.len() > 1
            && restarts.is_none_or(|restarts| places.all(|place| restarts[self.index(place)] == 0))
    }

    pub fn load_initial(&self, states: &mut [B]) {
        self.load_states(self.operands.initial.as_ref().zip(self.entry()), states);
    }

    /// The block's states, channel by channel.
    pub fn rows(&self, states: &[B]) -> impl Iterator<Item = V> {
        (0..self.channels.len())
            .flat_map(move |channel| states.iter().map(move |&block| channels(block)[channel]))
    }

    pub fn store_states(&self, writer: &RowWriter<V>, states: &[B]) {
        if let Some(entry) = self.entry() {
            let mut rows = scratch::with_capacity(self.channels.len() * states.len());
            rows.extend(self.rows(states));
            writer.write_from(entry, self.channels.start * states.len(), &rows);
        }
    }

    fn first_state(&self, entry: usize) -> usize {
        let sizes = &self.operands.sizes;
        (entry * sizes.channels + self.channels.start) * sizes.states
    }
}

fn channels<B: Block>(block: B) -> [B::Element; WIDEST] {
    let mut values = [bytemuck::Zeroable::zeroed(); WIDEST];
    block.store(&mut values);
    values
}

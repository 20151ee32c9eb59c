//! Brings the totals of the earlier siblings of a span's ancestors into shared memory. A unit of
//! the team fetches one total at a time, and one unit then sums each level.

use cubecl::prelude::*;

use super::config::{KernelConfig, PADDED_FAN_OUT};
use super::operator::{State, combine};
use super::position::{ScanShape, UnitPosition};
use super::span_totals::{ancestor, slot};
use super::tile_state::{ABSENT, TileState};
use super::traced::Accumulator;
use crate::algebra::tree::FAN_OUT;

/// One of the totals that a team fetches: that of a sibling of the span's ancestor.
#[derive(CubeType)]
struct Sibling {
    slot: usize,
    /// Its place in shared memory.
    at: usize,
    /// It comes before the ancestor, and so is part of its prefix.
    earlier: bool,
    /// It is the span itself, whose total shows that its tile has been read and may be overwritten.
    own: bool,
}

/// Its methods have barriers, so all units call them together.
#[derive(CubeType)]
pub(crate) struct Ancestors {
    /// For each team and level, the siblings' totals and then their prefix.
    words: Shared<[u32]>,
    late: Shared<[Atomic<u32>]>,
    identity: State,
    #[cube(comptime)]
    config: KernelConfig,
}

#[cube]
impl Ancestors {
    pub fn new(state: &TileState, identity: State, #[comptime] config: KernelConfig) -> Ancestors {
        let late = Shared::<[Atomic<u32>]>::new_slice(1usize);
        if UNIT_POS == 0 {
            // Without polls every cube stalls, which lets a test reach the fallback.
            late[0usize].store(u32::cast_from(state.max_polls == 0));
        }
        let words = Shared::<[u32]>::new_slice(comptime![config.tiling.look_back_words()]);
        Ancestors { words, late, identity, config }
    }

    /// Publishes a span's total, and that of the highest ancestor which the span ends. No prefix
    /// takes those between, since each is a last child.
    pub fn publish(
        &mut self,
        state: &TileState,
        shape: &ScanShape,
        unit: &UnitPosition,
        span_total: State,
    ) {
        let (op, tiling) = (comptime![self.config.op], comptime![self.config.tiling]);
        let publishes = unit.active && unit.leaf == 0;
        if publishes {
            state.publish(slot(shape, unit.lane, unit.column, 0usize, unit.span), span_total);
        }
        // A sibling in this cube must have published before anyone waits for it.
        if comptime![tiling.teams() > 1] {
            sync_cube();
        }
        let mut ended = 0usize;
        if unit.span % FAN_OUT == FAN_OUT - 1 {
            #[unroll]
            for level in 1..tiling.levels_above_span {
                let spans = comptime![FAN_OUT.pow(level as u32)];
                ended += usize::cast_from((unit.span + 1).is_multiple_of(spans));
            }
            self.fetch(state, shape, unit, ended, false);
        }
        sync_cube();
        if publishes && ended > 0 {
            let mut total = span_total;
            let mut known = true;
            for level in 0..ended {
                let (before, arrived) = self.sum(unit, level);
                total = combine(before, total, op);
                known = known && arrived;
            }
            if known {
                let node = ancestor(unit.span, ended);
                state.publish(slot(shape, unit.lane, unit.column, ended, node), total);
            }
        }
    }

    /// Polls once for this unit's share of what the span's prefixes need, and waits for no answer.
    pub fn poll(&self, state: &TileState, shape: &ScanShape, unit: &UnitPosition) -> Sequence<u32> {
        let tiling = comptime![self.config.tiling];
        let mut words = Sequence::<u32>::new();
        #[unroll]
        for round in 0..comptime![(tiling.levels_above_span * FAN_OUT).div_ceil(tiling.leaves)] {
            let sibling = self.sibling_of_round(shape, unit, round);
            let mut word = 0u32;
            if sibling.earlier || sibling.own {
                word = state.poll(sibling.slot);
            }
            words.push(word);
        }
        words
    }

    /// Keeps the answers. Only a unit that lacks one waits.
    pub fn receive(
        &mut self,
        state: &TileState,
        shape: &ScanShape,
        unit: &UnitPosition,
        polled: &Sequence<u32>,
    ) {
        let tiling = comptime![self.config.tiling];
        // `publish` may still be summing, unless a staged load's barriers came between.
        if !tiling.staged {
            sync_cube();
        }
        if unit.leaf < comptime![tiling.levels_above_span * FAN_OUT] {
            let mut lacks = false;
            #[unroll]
            for round in 0..polled.len().comptime() {
                let sibling = self.sibling_of_round(shape, unit, round);
                self.words[sibling.at] = select(sibling.own, 0u32, polled[round]);
                lacks = lacks || polled[round] == ABSENT;
            }
            if lacks {
                self.fetch(state, shape, unit, tiling.levels_above_span, true);
            }
        }
    }

    /// Turns the totals into prefixes, once a barrier has followed `receive`.
    pub fn sum_levels(&mut self, unit: &UnitPosition) {
        let tiling = comptime![self.config.tiling];
        for level in range_stepped(unit.leaf, tiling.levels_above_span, tiling.leaves) {
            let (before, arrived) = self.sum(unit, level);
            let at = self.first_word(unit, level) + FAN_OUT;
            self.words[at] = u32::reinterpret(before.extract(0usize));
            if !arrived {
                self.late[0usize].store(1u32);
            }
        }
        sync_cube();
    }

    pub fn prefixes(&self, unit: &UnitPosition) -> Sequence<State> {
        let mut prefixes = Sequence::<State>::new();
        #[unroll]
        for level in 0..comptime![self.config.tiling.levels_above_span] {
            let word = self.words[self.first_word(unit, level) + FAN_OUT];
            prefixes.push(State::new(Accumulator::reinterpret(word)));
        }
        prefixes
    }

    /// Whether any of the cube's prefixes lacks a total.
    pub fn stalled(&self) -> bool {
        self.late[0usize].load() > 0
    }

    fn first_word(&self, unit: &UnitPosition, level: usize) -> usize {
        (unit.team_in_cube * comptime![self.config.tiling.levels_above_span] + level)
            * PADDED_FAN_OUT
    }

    /// Awaits this unit's share of the lowest `levels`. A sibling that is no part of a prefix is kept
    /// as zero, which changes no sum.
    fn fetch(
        &mut self,
        state: &TileState,
        shape: &ScanShape,
        unit: &UnitPosition,
        levels: usize,
        #[comptime] with_own: bool,
    ) {
        for place in
            range_stepped(unit.leaf, levels * FAN_OUT, comptime![self.config.tiling.leaves])
        {
            let sibling = self.sibling(shape, unit, place / FAN_OUT, place % FAN_OUT);
            let mut word = 0u32;
            if sibling.earlier || sibling.own && with_own {
                word = state.wait(sibling.slot);
            }
            self.words[sibling.at] = select(sibling.earlier || word == ABSENT, word, 0u32);
        }
    }

    /// In a small team the level is known when the kernel is compiled. A large one has a single round.
    fn sibling_of_round(
        &self,
        shape: &ScanShape,
        unit: &UnitPosition,
        #[comptime] round: usize,
    ) -> Sibling {
        let tiling = comptime![self.config.tiling];
        if comptime![tiling.leaves > FAN_OUT] {
            // Above the highest level a span's ancestor is a first child, with nothing to await.
            let level = min(unit.leaf / FAN_OUT, tiling.levels_above_span);
            self.sibling(shape, unit, level, unit.leaf % FAN_OUT)
        } else {
            let first = comptime![round * tiling.leaves];
            self.sibling(
                shape,
                unit,
                comptime![first / FAN_OUT],
                comptime![first % FAN_OUT] + unit.leaf,
            )
        }
    }

    fn sibling(
        &self,
        shape: &ScanShape,
        unit: &UnitPosition,
        level: usize,
        place: usize,
    ) -> Sibling {
        let node = ancestor(unit.span, level);
        let number = node / FAN_OUT * FAN_OUT + place;
        Sibling {
            slot: slot(shape, unit.lane, unit.column, level, number),
            at: self.first_word(unit, level) + place,
            earlier: number < node,
            own: level == 0 && number == node,
        }
    }

    /// The prefix of a level, and whether all that was awaited arrived.
    fn sum(&self, unit: &UnitPosition, level: usize) -> (State, bool) {
        let first = self.first_word(unit, level);
        let mut before = self.identity;
        let mut arrived = true;
        #[unroll]
        for sibling in 0..FAN_OUT {
            let word = self.words[first + sibling];
            before = combine(
                before,
                State::new(Accumulator::reinterpret(word)),
                comptime![self.config.op],
            );
            arrived = arrived && word != ABSENT;
        }
        (before, arrived)
    }
}

//! What a kernel is compiled for.

use cubecl::prelude::*;

use super::operator::ScanOp;
use crate::algebra::MAX_INPUTS;
use crate::algebra::tree::FAN_OUT;
use crate::gpu::device::limits::UNITS;

/// Words of shared memory that can be accessed at once.
const BANKS: usize = 32;
/// Words of shared memory that a unit can access at once.
const WIDEST_SLOT: usize = 4;
/// The children of a node in shared memory, and a gap that spreads nodes over the banks.
pub(crate) const PADDED_FAN_OUT: usize = FAN_OUT + 1;
/// A total for each unit.
pub(crate) const LEAF_TOTALS: usize = UNITS / FAN_OUT * PADDED_FAN_OUT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelConfig {
    pub op: ScanOp,
    pub tiling: Tiling,
    pub bindings: Bindings,
    /// A row has several lanes.
    pub chunked: bool,
    /// Small calls share one kernel, which learns these at run time.
    pub reverse: Option<bool>,
    pub exclusive: Option<bool>,
}

/// An option that is `known`, or else `given` as an argument.
#[cube]
pub(crate) fn option(#[comptime] known: Option<bool>, given: u32) -> bool {
    if comptime![known.is_some()] { comptime![known == Some(true)].runtime() } else { given != 0 }
}

/// Which tensors a launch binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bindings {
    /// The first input is the first output, and is bound once.
    pub in_place: bool,
    /// That output is written with the values that it holds already, as a trial in place needs.
    pub keeps_input: bool,
    /// The operator's outputs that are bound: the first, and how many.
    pub first_output: usize,
    pub outputs: usize,
    /// Which inputs are among the wide ones.
    pub wide: [bool; MAX_INPUTS],
    /// In every tensor, the steps of a lane are equally far apart.
    pub evenly_strided: bool,
}

impl Bindings {
    /// An input's place among those that are bound with the same type.
    pub fn binding(self, input: usize) -> usize {
        let earlier = &self.wide[self.in_place.into()..input];
        earlier.iter().filter(|&&wide| wide == self.wide[input]).count()
    }
}

/// How tiles are laid over units, and how many levels of the tree lie above them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tiling {
    /// Steps in a leaf, and units in a team.
    pub leaf_len: usize,
    pub leaves: usize,
    /// A team takes a tile in this many parts, which leaves room in its cube for more columns.
    pub parts: usize,
    /// This many neighbouring units belong to the teams of neighbouring columns.
    pub width: usize,
    /// Tiles pass through shared memory, so that neighbouring units access neighbouring elements.
    /// The tensor then has `width` columns.
    pub staged: bool,
    pub vector: usize,
    /// Levels above a tile that lie within a span, and levels above a span.
    pub levels_in_span: usize,
    pub levels_above_span: usize,
}

impl Tiling {
    /// Units in the teams of `width` neighbouring columns.
    pub fn units_across(&self) -> usize {
        self.leaves * self.width
    }

    pub fn teams(&self) -> usize {
        UNITS / self.units_across() * self.width
    }

    pub fn cube_dim(&self) -> CubeDim {
        CubeDim::new_1d((self.teams() * self.leaves) as u32)
    }

    /// Whether the tensor is known to have `width` columns.
    pub fn spans_inner(&self) -> bool {
        self.staged || self.width == 1
    }

    /// Elements in one access to the stage. A leaf of one column among several has no vectors.
    pub fn slot_len(&self) -> usize {
        if self.width == 1 { self.vector.min(WIDEST_SLOT) } else { 1 }
    }

    /// The stage has a gap after each run of elements, so that a team's units meet no bank conflict
    /// when they take neighbouring leaves.
    pub fn run_len(&self) -> usize {
        if self.width == 1 { BANKS } else { FAN_OUT * self.width }
    }

    /// The slot of the stage that holds an element, when each gap is `width` slots.
    pub fn slot(&self, element: usize) -> usize {
        element / self.slot_len() + element / self.run_len() * self.width
    }

    pub fn stage_slots(&self) -> usize {
        if self.staged { self.slot(self.teams() * self.leaves * FAN_OUT) } else { 0 }
    }

    /// The siblings of a span's ancestors, for each team.
    pub fn look_back_words(&self) -> usize {
        self.teams() * self.levels_above_span * PADDED_FAN_OUT
    }

    /// What a kernel takes. One that `looks_back` also has a word for a flag.
    pub fn shared_bytes(
        &self,
        state_size: usize,
        accumulator_bytes: usize,
        looks_back: bool,
    ) -> usize {
        let looked_back = if looks_back { self.look_back_words() + 1 } else { 0 };
        let states = LEAF_TOTALS + groups_of(self.leaves) + tiles_of(self.leaves) + looked_back;
        (self.stage_slots().max(1) * self.slot_len() + states * state_size) * accumulator_bytes
    }
}

/// How many parents a cube's leaves have, when a team has `leaves`. A lone leaf needs none.
pub(crate) fn groups_of(leaves: usize) -> usize {
    UNITS / leaves.clamp(2, FAN_OUT)
}

/// How many grandparents they have. Only a team of more than one group needs any.
pub(crate) fn tiles_of(leaves: usize) -> usize {
    if leaves > FAN_OUT { UNITS / leaves } else { 1 }
}

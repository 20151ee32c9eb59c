//! How a cube's units share a state, and how many cubes do.

use burn_core::tensor::DType;

use crate::call::shared::refusal::{Result, require};
use crate::call::{AttentionCall, AttentionSizes};
use crate::gpu::device::limits::{Limits, UNITS};

/// The most keys whose part of a vector of columns one unit holds, forward and backward. The backward walks
/// need more registers for other things.
const KEYS_IN_UNIT: [usize; 2] = [16, FEWEST_KEYS_IN_UNIT];
/// With fewer, a team would spend most of its time on adding up its members' sums.
const FEWEST_KEYS_IN_UNIT: usize = 8;
/// A walk over fewer tokens spends its time on moving the state, which wide vectors do best.
const LONG_WALK: usize = 64;
const MOST_STAGED_TOKENS: usize = 8;

/// What the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::gpu) struct Shape {
    /// The columns that a unit holds.
    pub vector: usize,
    pub keys_in_unit: usize,
    /// The units that share a vector of columns: a power of two.
    pub team: usize,
    /// The tokens whose inputs are in shared memory at once.
    pub staged_tokens: usize,
    /// Whether slow gates are [deferred](super::gates). They do not drift in f64.
    pub defers: bool,
    /// Where the staged keys that are added to the state begin. The delta rule also reads the state with its
    /// keys, and with deferred gates those are another copy.
    pub written_keys: usize,
}

impl Shape {
    /// The tensors allow vectors of up to so many columns.
    pub fn choose(
        call: &AttentionCall,
        sizes: &AttentionSizes,
        wide: DType,
        vector: usize,
        limits: Limits,
    ) -> Result<Self> {
        // Narrower vectors leave more shared memory for the keys. With few heads, they also give more cubes work.
        let most_keys = KEYS_IN_UNIT[usize::from(call.inputs.is_gradient())];
        let narrowest = Self::new(call, sizes.keys, wide, [1, FEWEST_KEYS_IN_UNIT], limits)?;
        let is_enough = |shape: &Self| {
            let (strips, heads) = (shape.strips(sizes.values), sizes.entries * sizes.value_heads);
            let is_short = sizes.batch * sizes.len < LONG_WALK * sizes.entries;
            is_short
                || strips == narrowest.strips(sizes.values)
                || 2 * heads * strips >= limits.tuning.enough_cubes
        };
        let mut wider = [vector, 1]
            .into_iter()
            .flat_map(|vector| Self::new(call, sizes.keys, wide, [vector, most_keys], limits));
        Ok(wider.find(is_enough).unwrap_or(narrowest))
    }

    fn new(
        call: &AttentionCall,
        keys: usize,
        wide: DType,
        [vector, most_keys]: [usize; 2],
        limits: Limits,
    ) -> Result<Self> {
        let keys_in_unit = keys.next_power_of_two().clamp(4, most_keys);
        let team = keys.div_ceil(keys_in_unit).next_power_of_two();
        // Two vectors of partial sums for each unit, and four words for the piece.
        let room = limits.shared_bytes - 2 * UNITS * vector * wide.size() - 16;
        let defers = call.inputs.log_decay.is_some() && wide != DType::F64;
        let copies = usize::from(defers && call.inputs.beta.is_some());
        let keys_that_fit = (room / ((3 + copies) * wide.size())).min(UNITS * FEWEST_KEYS_IN_UNIT);
        // A token also has its `beta`, and the cube's columns of `v`.
        let of_token = (3 + copies) * team * keys_in_unit + 1 + UNITS / team * vector;
        let staged_tokens = (room / (of_token * wide.size())).min(MOST_STAGED_TOKENS);
        require!(
            staged_tokens > 0 && keys <= keys_that_fit,
            "heads of {keys} keys do not fit in {} bytes of shared memory, which hold {} keys",
            limits.shared_bytes,
            1 << keys_that_fit.ilog2()
        );
        let written_keys = copies * staged_tokens * team * keys_in_unit;
        Ok(Self { vector, keys_in_unit, team, staged_tokens, defers, written_keys })
    }

    /// The cubes that share the columns of a state.
    pub fn strips(&self, values: usize) -> usize {
        (values / self.vector).div_ceil(UNITS / self.team)
    }

    pub fn padded_keys(&self) -> usize {
        self.team * self.keys_in_unit
    }
}

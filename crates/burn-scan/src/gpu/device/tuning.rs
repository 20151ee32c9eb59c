//! The thresholds by which a call is planned.

/// The most units in a cube that WebGPU guarantees.
pub(crate) const UNITS: usize = 256;

/// What wgpu does not say of a device. These change a kernel's speed, and never a sum.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(any(test, feature = "_record"), derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Tuning {
    /// A span of this many tiles takes less time than the extra launches of a split.
    pub short_span: usize,
    /// This many cubes fill the device.
    pub enough_cubes: usize,
    /// With this many, the last cubes to finish leave it idle for only a small share of the time.
    pub plenty_of_cubes: usize,
    /// With this many columns, a unit for each fills the device and needs no barrier.
    pub plenty_of_columns: usize,
    /// The most leaves in a tile of a row: 16 or 256.
    pub leaves_in_row: usize,
    /// From this many elements, a call is worth a kernel that is compiled for its direction, and for
    /// its exact number of columns if they are few.
    pub specialised_from: usize,
    /// The tiles of this many cubes are more than a second pass would find in the cache.
    pub uncached_cubes: usize,
    /// How many cubes a look-back's scan runs behind its totals: long enough for those to arrive, and
    /// short enough for the tile to be still in the cache.
    pub lag: usize,
    /// How many times a look-back polls again for totals before it gives up.
    pub max_polls: usize,
    /// The list of stalls is usually empty, so only this many cubes take turns at it.
    pub fallback_cubes: usize,
    /// With this many items in a lane, each can look through the others, and none is sorted. It is
    /// less than a block of a sum.
    pub few_items: usize,
    /// For every cube to read this many indices takes less time than the launches of a radix sort.
    pub few_indices: usize,
    /// Summing the counts of this many tiles in each cube takes less time than a launch to scan them.
    pub few_sort_tiles: usize,
    /// At most 8, so that each unit keeps the count of one digit.
    pub digit_bits: u32,
    /// The most tokens of a sequence that one launch of linear attention takes: a multiple of 8.
    pub longest_window: usize,
    /// A call of this many elements or indices takes long enough for its plans to be timed.
    #[cfg_attr(not(feature = "autotune"), allow(dead_code))]
    pub tuned_from: usize,
}

impl Tuning {
    /// Sized for an H100.
    pub const LARGE_GPU: Self = Self {
        short_span: 32,
        enough_cubes: 256,
        plenty_of_cubes: 8192,
        plenty_of_columns: 1 << 17,
        leaves_in_row: UNITS,
        specialised_from: 1 << 20,
        uncached_cubes: 4096,
        lag: 256,
        max_polls: 1024,
        fallback_cubes: 1024,
        few_items: 16,
        few_indices: 8192,
        few_sort_tiles: 32,
        digit_bits: UNITS.ilog2(),
        longest_window: 8192,
        tuned_from: 1 << 22,
    };
}

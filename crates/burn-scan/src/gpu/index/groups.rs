//! The *groups* of sorted items that name one row.
//!
//! A heavy group is a tree: from its start, every whole run of 64 items makes a block of level 1,
//! every whole run of 64 of those a block of level 2, and so on. A block of `size` items covers
//! exactly one multiple of `size` in the sorted order, which gives it a slot of its own.

use cubecl::prelude::*;

use crate::algebra::tree::INDEX_BLOCK as BLOCK;

#[derive(CubeType, CubeLaunch)]
pub(super) struct Groups {
    /// In sorted order. If they are left out, they are found in the `ends`.
    keys: Sequence<Box<[u32]>>,
    item_ids: Box<[u32]>,
    /// Only for [edges](super::edges): each one's key and the row that it reads.
    pub ends: Sequence<Box<[u32]>>,
    pub count: usize,
    pub rows: usize,
    pub items: usize,
    /// In vectors.
    pub inner: usize,
    pub vectors_per_index: usize,
    #[cube(comptime)]
    pub shared: bool,
    #[cube(comptime)]
    pub stored_levels: usize,
}

/// The vector that a unit takes of each row: its outer and its inner place.
#[derive(CubeType)]
pub(super) struct Column {
    pub slab: usize,
    pub place: usize,
}

/// A group that a unit walks through from its `start`.
#[derive(CubeType)]
pub(super) struct Group {
    start: usize,
    end: usize,
    #[cube(comptime)]
    knows_end: bool,
}

#[cube]
impl Groups {
    /// Without keys, each comparison of two entries takes four loads, so a group that is found `by_row` looks for its end once.
    pub fn group_from(&self, start: usize, #[comptime] by_row: bool) -> Group {
        let key_lists = comptime![self.keys.len()];
        let knows_end = comptime![by_row && key_lists == 0];
        Group {
            start,
            end: if knows_end { self.count_below(self.key(start) + 1) } else { start },
            knows_end,
        }
    }

    /// Whether a group reaches as far as entry `at`.
    pub fn reaches(&self, group: &Group, at: usize) -> bool {
        if comptime![group.knows_end] {
            at < group.end
        } else {
            self.in_same_group(group.start, at)
        }
    }

    pub fn key(&self, at: usize) -> usize {
        if self.keys.len().comptime() > 0 {
            self.keys[0usize][at] as usize
        } else {
            self.ends[0usize][2 * min(self.item_ids[at] as usize, self.count)] as usize
        }
    }

    /// Whether any index is bad. Those sort last.
    pub fn has_bad_index(&self) -> bool {
        self.key(self.count - 1) > self.rows
    }

    /// Whether there is a sorted entry `other`, in the group of entry `at`.
    pub fn in_same_group(&self, at: usize, other: usize) -> bool {
        let inside = min(other, self.count - 1);
        let mut same = other == inside && self.key(at) == self.key(inside);
        if !self.shared {
            same = same && self.lane(at) == self.lane(inside);
        }
        same
    }

    /// The outer and inner place of an entry, as one number, if each value has an index of its own.
    pub fn lane(&self, at: usize) -> usize {
        self.item_ids[at] as usize / self.items
    }

    /// The place of a `column` in one row of a table, or of the values, that has so many `rows`.
    pub fn flat(&self, column: &Column, row: usize, rows: usize) -> usize {
        (column.slab * rows + row) * self.inner + column.place
    }

    pub fn item(&self, at: usize) -> usize {
        if self.shared {
            self.item_ids[at] as usize
        } else {
            self.item_ids[at] as usize % self.items
        }
    }

    pub fn start_of_group(&self, at: usize) -> usize {
        let mut low = 0usize;
        let mut high = at;
        while low < high {
            let middle = (low + high) / 2;
            if self.in_same_group(at, middle) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        low
    }

    /// How many entries have a key below `key`.
    pub fn count_below(&self, key: usize) -> usize {
        let mut low = 0usize;
        let mut high = self.count;
        while low < high {
            let middle = (low + high) / 2;
            if self.key(middle) < key {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    pub fn slots(&self, #[comptime] level: usize) -> usize {
        self.count.div_ceil(comptime![BLOCK.pow(level as u32)])
    }

    /// Where the block of `level` that starts at entry `at` is kept.
    pub fn block(&self, at: usize, column: &Column, #[comptime] level: usize) -> usize {
        let size = comptime![BLOCK.pow(level as u32)];
        let mut slot = at.div_ceil(size);
        #[unroll]
        for below in 1..level {
            slot += self.slots(below);
        }
        if self.shared {
            slot * self.vectors_per_index + column.slab * self.inner + column.place
        } else {
            slot
        }
    }
}

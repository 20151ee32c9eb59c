//! The *groups* of sorted items that name one row.
//!
//! A heavy group is a tree: from its start, every whole run of 64 items makes a block of level 1,
//! every whole run of 64 of those a block of level 2, and so on. A block of `size` items covers
//! exactly one multiple of `size` in the sorted order, which gives it a slot of its own.

use cubecl::prelude::*;

use crate::algebra::tree::INDEX_BLOCK as BLOCK;

#[derive(CubeType, CubeLaunch)]
pub(super) struct Groups {
    pub keys: Box<[u32]>,
    item_ids: Box<[u32]>,
    count: usize,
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

#[cube]
impl Groups {
    /// Whether any index is bad. Those sort last.
    pub fn has_bad_index(&self) -> bool {
        self.keys[self.count - 1] as usize > self.rows
    }

    /// Whether there is a sorted entry `other`, in the group of entry `at`.
    pub fn in_same_group(&self, at: usize, other: usize) -> bool {
        let inside = min(other, self.count - 1);
        let mut same = other == inside && self.keys[at] == self.keys[inside];
        if !self.shared {
            same = same && self.lane(at, 0usize) == self.lane(inside, 0usize);
        }
        same
    }

    /// The outer and inner place, as one number, of one of an entry's vectors.
    pub fn lane(&self, at: usize, vector_id: usize) -> usize {
        if self.shared { vector_id } else { self.item_ids[at] as usize / self.items }
    }

    pub fn flat(&self, lane: usize, row: usize, rows: usize) -> usize {
        (lane / self.inner * rows + row) * self.inner + lane % self.inner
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

    pub fn slots(&self, #[comptime] level: usize) -> usize {
        self.count.div_ceil(comptime![BLOCK.pow(level as u32)])
    }

    /// Where the block of `level` that starts at entry `at` is kept.
    pub fn block(&self, at: usize, vector_id: usize, #[comptime] level: usize) -> usize {
        let size = comptime![BLOCK.pow(level as u32)];
        let mut slot = at.div_ceil(size);
        #[unroll]
        for below in 1..level {
            slot += self.slots(below);
        }
        slot * self.vectors_per_index + vector_id
    }
}

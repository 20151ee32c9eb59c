//! Scans a strip tile by tile on one thread, and carries the levels of the tree above a tile.

use std::ops::Range;

use super::direct::DirectOperands;
use super::geometry::Geometry;
use super::kernel::TileKernel;
use super::matrix::{BLOCK, Matrix};
use super::operands::Operands;
use super::tile::Tile;
use super::tile_io::TileIo;
use crate::algebra::tree::{FAN_OUT, levels_over};
use crate::cpu::number::Accumulator;

pub(super) struct StripScanner<'a, V> {
    geometry: &'a Geometry,
    pub kernel: &'a dyn TileKernel<V>,
    access: Access<'a, V>,
    totals: Matrix<V>,
    /// For each level above the leaves, the total of the earlier siblings of each slot's ancestor.
    pub prefixes: Vec<Matrix<V>>,
}

/// How the tiles of a scan are reached.
pub(super) enum Tiling<'a, V> {
    Copied(Operands<'a, V>),
    Direct(DirectOperands<'a, V>),
}

#[allow(clippy::large_enum_variant, reason = "each thread has one, on its stack")]
enum Access<'a, V> {
    Copied(TileIo<'a, V>, Tile<V>),
    Direct(&'a DirectOperands<'a, V>, [Matrix<V>; 2]),
}

impl<'a, V: Accumulator> StripScanner<'a, V> {
    pub fn new(
        geometry: &'a Geometry,
        tiling: &'a Tiling<V>,
        kernel: &'a dyn TileKernel<V>,
    ) -> Self {
        let states = || Matrix::new(kernel.identity().len(), geometry.pitch());
        let access = match tiling {
            Tiling::Copied(operands) => {
                let io = TileIo::new(geometry, operands);
                let tile = io.new_tile();
                Access::Copied(io, tile)
            }
            Tiling::Direct(operands) => {
                // Only a wide scan of several leaves needs them.
                let needed = geometry.width >= BLOCK && geometry.lanes.len > FAN_OUT;
                Access::Direct(
                    operands,
                    [(); 2].map(|()| if needed { states() } else { Matrix::unused() }),
                )
            }
        };
        let in_tile = geometry.levels_in_tile();
        // A direct tile keeps its own levels in registers.
        let prefixes =
            |level| if geometry.direct && level < in_tile { Matrix::unused() } else { states() };
        Self {
            geometry,
            kernel,
            access,
            totals: states(),
            prefixes: (0..in_tile + levels_over(geometry.tiles)).map(prefixes).collect(),
        }
    }

    pub fn reset(&mut self, from_level: usize) {
        for level in &mut self.prefixes[from_level..] {
            level.fill(self.kernel.identity());
        }
    }

    /// Leaves a tile's total in every slot if others follow, and returns how many slots that is.
    ///
    /// # Safety
    ///
    /// If it `writes` the outputs, no other thread may be using this tile.
    unsafe fn visit(&mut self, strip: usize, tile: usize, ahead: usize, writes: bool) -> usize {
        let Self { geometry, kernel, access, totals, prefixes } = self;
        let (window, level) = (geometry.window(strip, tile), geometry.levels_in_tile());
        let (io, tile) = match access {
            Access::Copied(io, tile) => (io, tile),
            Access::Direct(operands, [local, folded]) => {
                for tile in operands.tiles(geometry, &window, ahead) {
                    // SAFETY: these are the window's elements, which the caller vouches for.
                    unsafe {
                        kernel.scan_direct(
                            &tile,
                            &prefixes[level..],
                            [totals, local, folded],
                            writes,
                        )
                    }
                }
                return window.columns.len();
            }
        };
        io.load(&window, tile, ahead);
        if level > 0 || !writes {
            kernel.reduce_leaves(tile, totals);
        }
        for (level, prefixes) in prefixes[..level].iter_mut().enumerate() {
            kernel.scan_siblings(level, geometry.leaves, tile.slots, totals, prefixes);
        }
        if geometry.tiles > 1 && level > 0 {
            for field in 0..kernel.identity().len() {
                let columns = &mut totals.row_mut(field)[..geometry.slots()];
                columns.chunks_exact_mut(geometry.leaves).for_each(|column| column.fill(column[0]));
            }
        }
        if writes {
            kernel.scan_leaves(
                tile,
                prefixes,
                (level == 0 && geometry.tiles > 1).then_some(totals),
            );
            // SAFETY: passed on from the caller.
            unsafe { io.store(&window, tile) };
        }
        tile.slots
    }

    /// # Safety
    ///
    /// No other thread may be using these tiles.
    pub unsafe fn scan(&mut self, strip: usize, tiles: Range<usize>, prefetch_ahead: usize) {
        let level = self.geometry.levels_in_tile();
        for tile in tiles.clone() {
            // SAFETY: passed on from the caller.
            let slots = unsafe { self.visit(strip, tile, prefetch_ahead, true) };
            if tile + 1 < tiles.end {
                carry(self.kernel, &mut self.prefixes[level..], &self.totals, tile, slots);
            }
        }
    }

    /// Leaves the total of the tiles of one node in the lowest level above a tile.
    pub fn reduce(&mut self, strip: usize, tiles: Range<usize>) {
        let level = self.geometry.levels_in_tile();
        self.reset(level);
        for tile in tiles {
            // SAFETY: nothing is written.
            let slots = unsafe { self.visit(strip, tile, 1, false) };
            self.kernel.accumulate(&mut self.prefixes[level], &self.totals, slots);
        }
    }
}

/// Adds the total of the `index`th node to the lowest of `levels`. A level that then has all of its
/// children is added to the next one and reset.
pub(super) fn carry<V: Accumulator>(
    kernel: &dyn TileKernel<V>,
    mut levels: &mut [Matrix<V>],
    total: &Matrix<V>,
    mut index: usize,
    slots: usize,
) {
    kernel.accumulate(&mut levels[0], total, slots);
    while let [full, above @ ..] = levels
        && let Some(parent) = above.first_mut()
        && index % FAN_OUT == FAN_OUT - 1
    {
        kernel.accumulate(parent, full, slots);
        full.fill(kernel.identity());
        (levels, index) = (above, index / FAN_OUT);
    }
}

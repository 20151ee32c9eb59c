//! Loads one window of the tensors into a tile, and stores the results.

use std::ops::Range;

use super::geometry::{Geometry, Window};
use super::matrix::Matrix;
use super::operands::{Operands, Reader};
use super::tile::Tile;
use super::transpose::Transposer;
use crate::cpu::number::Accumulator;
use crate::cpu::prefetch::Prefetch;
use crate::cpu::scratch;
use crate::cpu::writer::Writer;

/// Each thread has its own.
pub(super) struct TileIo<'a, V> {
    geometry: &'a Geometry,
    operands: &'a Operands<'a, V>,
    transposer: Option<Transposer>,
    /// The window in memory order with each lane padded to whole leaves, when the tensor is not so.
    stage: Vec<V>,
}

impl<'a, V: Accumulator> TileIo<'a, V> {
    pub fn new(geometry: &'a Geometry, operands: &'a Operands<'a, V>) -> Self {
        let transposer = geometry.narrow.then(|| Transposer::new(geometry, operands.simd_level));
        Self { geometry, operands, transposer, stage: Vec::new() }
    }

    pub fn new_tile(&self) -> Tile<V> {
        let (rows, pitch) = (self.geometry.rows, self.geometry.pitch());
        let matrix_for = |reader: Option<&Reader<V>>| {
            reader.map_or_else(Matrix::unused, |_| Matrix::new(rows, pitch))
        };
        Tile {
            values: std::array::from_fn(|input| match self.operands.inputs.get(input) {
                None if input < self.operands.outputs.len() => Matrix::new(rows, pitch),
                None if input < self.operands.declared_inputs => Matrix::zeros(pitch),
                reader => matrix_for(reader),
            }),
            head: matrix_for(self.operands.head.as_ref()),
            tail: matrix_for(self.operands.tail.as_ref()),
            rows: 0,
            slots: 0,
            prefetch: Prefetch::default(),
        }
    }

    /// Also aims the tile's prefetch at the one that is `ahead` tiles on.
    pub fn load(&mut self, window: &Window, tile: &mut Tile<V>, ahead: usize) {
        let Operands { inputs, head, tail, .. } = self.operands;
        tile.prefetch = self.beyond(window, ahead);
        let flags = head.iter().zip([&mut tile.head]).chain(tail.iter().zip([&mut tile.tail]));
        for (reader, matrix) in inputs.iter().zip(&mut tile.values).chain(flags) {
            self.load_matrix(reader, window, matrix, &mut tile.prefetch);
        }
        let geometry = self.geometry;
        let leaves = Padding::of(geometry, window).leaves;
        tile.rows = window.steps.len().min(geometry.rows);
        tile.slots = (window.columns.len() - 1) * geometry.group * geometry.leaves + leaves;
    }

    /// The first input's elements in the window that most likely comes `tiles` later.
    fn beyond(&self, window: &Window, tiles: usize) -> Prefetch {
        let geometry = self.geometry;
        let Some((origin, size)) =
            self.operands.inputs[0].dense_memory().filter(|_| geometry.prefetches)
        else {
            return Prefetch::default();
        };
        let start = origin + size * geometry.flat(window.lanes.start, window.steps.start, 0);
        let bytes = size * window.lanes.len() * window.steps.len() * geometry.width;
        match geometry.reverse && geometry.tiles > 1 {
            true => Prefetch::new(start.saturating_sub(tiles * bytes), bytes),
            false => Prefetch::new(start.saturating_add(tiles * bytes), bytes),
        }
    }

    fn load_matrix(
        &mut self,
        reader: &Reader<V>,
        window: &Window,
        matrix: &mut Matrix<V>,
        prefetch: &mut Prefetch,
    ) {
        let geometry = self.geometry;
        let Some(transposer) = &self.transposer else {
            for (row, flat) in wide_rows(geometry, window) {
                let to = &mut matrix.row_mut(row)[..window.columns.len()];
                reader.read(&geometry.lanes, window.lanes.start, flat, to);
            }
            return;
        };
        let padding = Padding::of(geometry, window);
        if let Some(values) = padding.unbroken.and_then(|flat| reader.borrow(flat, padding.len)) {
            return transposer.load(values, matrix, prefetch);
        }
        let stage = staged(&mut self.stage, padding.len);
        for (lane, flat, part) in padding.parts(geometry, window) {
            reader.read(&geometry.lanes, lane, flat, &mut stage[part]);
        }
        transposer.load(stage, matrix, prefetch);
    }

    /// # Safety
    ///
    /// No other thread may be using the window's elements.
    pub unsafe fn store(&mut self, window: &Window, tile: &mut Tile<V>) {
        for (writer, matrix) in self.operands.outputs.iter().zip(&tile.values) {
            // SAFETY: passed on from the caller.
            unsafe { self.store_matrix(writer, window, matrix, &mut tile.prefetch) }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::store`].
    unsafe fn store_matrix(
        &mut self,
        writer: &Writer<V>,
        window: &Window,
        matrix: &Matrix<V>,
        prefetch: &mut Prefetch,
    ) {
        let geometry = self.geometry;
        let Some(transposer) = &self.transposer else {
            for (row, flat) in wide_rows(geometry, window) {
                // SAFETY: the row is in the caller's window.
                unsafe { writer.write(flat, &matrix.row(row)[..window.columns.len()]) }
            }
            return;
        };
        let padding = Padding::of(geometry, window);
        if let Some(to) = padding.unbroken.and_then(|flat| writer.address(flat, padding.len)) {
            // SAFETY: `address` checked these leaves, which are exactly the caller's window.
            return unsafe { transposer.store(matrix, to, padding.leaves, prefetch) };
        }
        let stage = staged(&mut self.stage, padding.len);
        // SAFETY: the stage was just sized for these leaves.
        unsafe { transposer.store(matrix, stage.as_mut_ptr(), padding.leaves, prefetch) };
        for (_, flat, part) in padding.parts(geometry, window) {
            // SAFETY: the parts are the caller's window without its padding.
            unsafe { writer.write(flat, &stage[part]) }
        }
    }
}

fn staged<V: Accumulator>(stage: &mut Vec<V>, len: usize) -> &mut [V] {
    if stage.len() < len {
        *stage = scratch::zeroed(len);
    }
    &mut stage[..len]
}

/// Each step of a wide window: its row in the tile, and its flat index.
fn wide_rows(geometry: &Geometry, window: &Window) -> impl Iterator<Item = (usize, usize)> {
    let lowest = geometry.flat(window.lanes.start, window.steps.start, window.columns.start);
    let (count, inner, reverse) = (window.steps.len(), geometry.lanes.inner, geometry.reverse);
    (0..count)
        .map(move |step| (if reverse { count - 1 - step } else { step }, lowest + step * inner))
}

/// A narrow window with each lane padded to whole leaves, at the end that the scan reaches last.
struct Padding {
    leaves: usize,
    len: usize,
    /// The window's flat index, if it is one run of the tensor and needs no padding.
    unbroken: Option<usize>,
}

impl Padding {
    fn of(geometry: &Geometry, window: &Window) -> Self {
        let (lanes, steps) = (window.lanes.len(), window.steps.len());
        let per_lane = steps.div_ceil(geometry.rows);
        let unbroken = per_lane * geometry.rows == steps && (lanes == 1 || geometry.lanes.abut());
        Self {
            leaves: lanes * per_lane,
            len: lanes * per_lane * geometry.rows * geometry.width,
            unbroken: unbroken.then(|| geometry.flat(window.lanes.start, window.steps.start, 0)),
        }
    }

    /// Each run of the tensor in the window: its first lane, its flat index and its staged place.
    fn parts(
        &self,
        geometry: &Geometry,
        window: &Window,
    ) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let (runs, len) = match self.unbroken {
            Some(_) => (1, self.len),
            None => (window.lanes.len(), window.steps.len() * geometry.width),
        };
        let padded = self.len / runs;
        let skipped = if geometry.reverse { padded - len } else { 0 };
        (0..runs).map(move |run| {
            let (lane, start) = (window.lanes.start + run, run * padded + skipped);
            (lane, geometry.flat(lane, window.steps.start, 0), start..start + len)
        })
    }
}

//! One thread's scan of a strip: it loads each tile, runs the kernel and stores the results.

use std::array::from_fn;
use std::ops::Range;

use super::geometry::{Geometry, Strip, Window};
use super::operands::{Operands, Reader};
use super::tile::{Kernel, READ_OPERANDS, Tile};
use super::tree::Tree;
use crate::algebra::MAX_OUTPUTS;
use crate::algebra::tree::FAN_OUT;
use crate::cpu::memory::grid::{Grid, OutputGrid};
use crate::cpu::memory::scratch::Aligned;
use crate::cpu::simd::number::Accumulator;
use crate::cpu::simd::prefetch::Prefetch;
use crate::cpu::simd::transpose::Transposition;

/// What a pass over some steps of a strip is for.
#[derive(Clone, Copy)]
pub(super) enum Pass {
    /// Only moves the tree on.
    Total,
    /// Writes the outputs too. Each tile prefetches the next, and the last prefetches `then`.
    Scan { then: Option<Window> },
    /// Writes the outputs of steps that are in cache. Each tile prefetches the elements `ahead` of it.
    Rescan { ahead: isize },
}

pub(super) struct Scanner<'a, T> {
    geometry: &'a Geometry,
    operands: &'a Operands<'a, T>,
    kernel: &'a dyn Kernel<T>,
    vector_len: usize,
    /// A tile for each operand that is copied. An output takes the place of the input with its number.
    copies: [Aligned<T>; READ_OPERANDS],
    /// A window in the order of memory, on its way between a converted tensor and a transposed tile.
    stage: Aligned<T>,
    /// The outputs of a last vector that overlaps the one before it.
    overlap: [Aligned<T>; MAX_OUTPUTS],
    zeros: Aligned<T>,
    /// The memory to prefetch.
    addresses: Vec<Range<usize>>,
}

impl<'a, T: Accumulator> Scanner<'a, T> {
    pub fn new(
        geometry: &'a Geometry,
        operands: &'a Operands<T>,
        kernel: &'a dyn Kernel<T>,
    ) -> Self {
        Self {
            geometry,
            operands,
            kernel,
            vector_len: kernel.layout().vector_len,
            copies: from_fn(|_| Aligned::zeroed(0)),
            stage: Aligned::zeroed(0),
            overlap: from_fn(|_| Aligned::zeroed(0)),
            zeros: Aligned::zeroed(geometry.slots()),
            addresses: Vec::new(),
        }
    }

    /// Takes the `tree` through these steps of a strip, which begin a lane or a node of the tree.
    ///
    /// # Safety
    ///
    /// No other thread may be using the elements of these steps.
    pub unsafe fn run(
        &mut self,
        strip: &Strip,
        steps: Range<usize>,
        tree: &mut Tree<T>,
        pass: Pass,
    ) {
        let (geometry, mut addresses) = (self.geometry, std::mem::take(&mut self.addresses));
        let window_at = |start: usize| {
            let end = steps.end.min(start + geometry.tile_steps);
            (start < end).then(|| geometry.window(strip, start..end))
        };
        let (mut next, mut done) = (window_at(steps.start), 0);
        while let Some(window) = next {
            next = window_at(steps.start + done + window.steps);
            let (ahead, writes) = match pass {
                Pass::Total => (None, false),
                Pass::Scan { then } => (next.or(then), true),
                Pass::Rescan { ahead } => (
                    Some(Window { first: window.first.wrapping_add_signed(ahead), ..window }),
                    true,
                ),
            };
            addresses.clear();
            if let Some(ahead) = ahead.filter(|_| geometry.prefetches()) {
                if geometry.is_transposed() {
                    self.operands.list_new_outputs(&window, &mut addresses);
                }
                self.operands.list_addresses(&ahead, &mut addresses);
            }
            let prefetch = &mut Prefetch::of(&addresses);
            // SAFETY: the window lies within the caller's steps.
            unsafe { self.run_tile(&window, done / FAN_OUT, tree, writes, prefetch) };
            done += window.steps;
        }
        self.addresses = addresses;
    }

    /// # Safety
    ///
    /// No other thread may be using the window's elements.
    unsafe fn run_tile(
        &mut self,
        window: &Window,
        first_leaf: usize,
        tree: &mut Tree<T>,
        writes: bool,
        prefetch: &mut Prefetch,
    ) {
        let (geometry, operands) = (self.geometry, self.operands);
        let is_transposed = geometry.is_transposed();
        let size @ [steps, slots] =
            if is_transposed { [window.steps, geometry.slots()] } else { window.size() };
        let writers = if writes { &operands.outputs[..] } else { &[] };
        let mut direct_outputs = [None; MAX_OUTPUTS];
        for (grid, writer) in direct_outputs.iter_mut().zip(writers).filter(|_| window.is_whole()) {
            // SAFETY: the caller vouches for the window.
            *grid = unsafe { writer.grid(window.first, window.size(), window.pitch) };
        }

        let mut tile = Tile {
            inputs: [Grid::of(&self.zeros, size, 0); READ_OPERANDS],
            outputs: [None; MAX_OUTPUTS],
            first_leaf,
            first_slot: 0,
            is_loop: writes && geometry.plan.is_loop || tree.levels == 0,
            band: geometry.band,
        };
        for (place, copy) in self.copies.iter_mut().enumerate() {
            let is_output = place < writers.len();
            if operands.inputs[place].is_none() && !is_output {
                continue;
            }
            let reader =
                operands.inputs[place].as_ref().filter(|reader| !reader.is_zero_in(window));
            let direct = reader.and_then(|reader| reader.grid(window));
            let copied_reader = reader.filter(|_| is_transposed || direct.is_none());
            let copies_output = is_output && (is_transposed || direct_outputs[place].is_none());
            if let Some(direct) = direct.filter(|_| !is_transposed) {
                tile.inputs[place] = direct.reversed_if(geometry.reverse);
            }
            if is_output && !copies_output {
                tile.outputs[place] =
                    direct_outputs[place].map(|grid| grid.reversed_if(geometry.reverse));
            }
            if copied_reader.is_none() && !copies_output {
                continue;
            }
            let copy = copy.grown_to(steps * slots);
            match copied_reader {
                Some(reader) if is_transposed => {
                    let runs =
                        direct.unwrap_or_else(|| staged(reader, geometry, window, &mut self.stage));
                    let to = by_element(geometry, window, copy).1;
                    Transposition::IntoTile(runs, to).run(operands.simd_level, prefetch);
                }
                Some(reader) => reader.read_window(&geometry.lanes, window, copy),
                None => {}
            }
            let (from, to) = OutputGrid::both(copy, size, slots);
            if copied_reader.is_some() {
                tile.inputs[place] = from.reversed_if(geometry.reverse);
            }
            if copies_output {
                tile.outputs[place] = Some(to.reversed_if(geometry.reverse));
            }
        }

        match slots % self.vector_len {
            0 => self.kernel.scan(&tile, tree, prefetch),
            _ => scan_with_overlap(self.kernel, &tile, tree, &mut self.overlap, prefetch),
        }

        for ((writer, direct), copy) in writers.iter().zip(direct_outputs).zip(&mut self.copies) {
            let mut results: &[T] = copy;
            if is_transposed {
                let from = by_element(geometry, window, copy).0;
                let stage = self.stage.grown_to(if direct.is_some() {
                    0
                } else {
                    window.runs * window.len
                });
                let runs =
                    direct.unwrap_or_else(|| OutputGrid::both(stage, window.size(), window.len).1);
                Transposition::OutOfTile(from, runs).run(operands.simd_level, prefetch);
                results = &self.stage;
            }
            for (flat, piece) in window.pieces().filter(|_| direct.is_none()) {
                // SAFETY: the pieces are the caller's window.
                unsafe { writer.write(flat, &results[piece]) }
            }
        }
    }
}

/// Copies a window to the `stage`, in the order of memory.
fn staged<'a, T: Accumulator>(
    reader: &Reader<T>,
    geometry: &Geometry,
    window: &Window,
    stage: &'a mut Aligned<T>,
) -> Grid<'a, T> {
    let stage = stage.grown_to(window.runs * window.len);
    reader.read_window(&geometry.lanes, window, stage);
    Grid::of(stage, window.size(), window.len)
}

/// A transposed tile with a row for each element of a run, where the kernel sees one for each step.
fn by_element<'a, T: Accumulator>(
    geometry: &Geometry,
    window: &Window,
    tile: &'a mut [T],
) -> (Grid<'a, T>, OutputGrid<'a, T>) {
    let slots = geometry.slots_per_column();
    OutputGrid::both(tile, [window.len, slots], slots)
}

/// Scans a tile whose slots do not fill whole vectors. The last vector overlaps the one before it, and
/// has states of its own. A scan in place would overwrite its inputs, so it goes first and its outputs
/// are stored last.
fn scan_with_overlap<T: Accumulator>(
    kernel: &dyn Kernel<T>,
    tile: &Tile<T>,
    tree: &mut Tree<T>,
    held: &mut [Aligned<T>; MAX_OUTPUTS],
    prefetch: &mut Prefetch,
) {
    let ([steps, slots], len) = (tile.inputs[0].size(), kernel.layout().vector_len);
    let mut last = tile.part(0..steps, slots - len..slots);
    let mut copies = [None; MAX_OUTPUTS];
    for ((output, copy), held) in last.outputs.iter_mut().zip(&mut copies).zip(held) {
        if let Some(output) = output {
            let (from, to) = OutputGrid::both(held.grown_to(steps * len), [steps, len], len);
            *copy = Some((from, std::mem::replace(output, to)));
        }
    }
    last.first_slot = slots - slots % len;
    kernel.scan(&last, tree, prefetch);
    kernel.scan(&tile.part(0..steps, 0..last.first_slot), tree, prefetch);
    for (from, to) in copies.into_iter().flatten() {
        // A vector has a multiple of four slots.
        for slot in (0..len).step_by(4) {
            (0..steps).for_each(|step| to.write(step, slot, from.read::<[T; 4]>(step, slot)));
        }
    }
}

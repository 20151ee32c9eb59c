//! Tiles that are scanned where they lie: tensors that need no conversion, whose columns, or
//! failing those whose steps, are adjacent.

use std::marker::PhantomData;

use super::geometry::{Geometry, Window};
use super::matrix::BLOCK;
use crate::algebra::MAX_INPUTS;
use crate::call::ScanCall;
use crate::call::layout::DimOrder;
use crate::cpu::View;
use crate::cpu::number::Number;
use crate::cpu::output::Output;

/// What an input that the call leaves out is read from.
static ZEROS: [u64; BLOCK] = [0; BLOCK];

/// How far ahead to prefetch in a tensor that is likely to be in cache.
const NEARBY: isize = 2 * BLOCK as isize;

/// An element, and the distances in elements to its neighbours.
#[derive(Clone, Copy)]
pub(super) struct Strided<V> {
    first: *mut V,
    pub column: isize,
    pub step: isize,
    pub lane: isize,
    /// To the element that is worth prefetching.
    pub ahead: isize,
}

impl<V> Strided<V> {
    fn new((first, [column, step, lane]): (*const V, [isize; 3])) -> Self {
        Self { first: first.cast_mut(), column, step, lane, ahead: 0 }
    }

    #[inline(always)]
    pub fn at(&self, lane: usize, step: usize, column: usize) -> *mut V {
        let along = lane as isize * self.lane + step as isize * self.step;
        self.first.wrapping_offset(along + column as isize * self.column)
    }
}

/// Whole tensors, in which a lane is a row of the scanned axis.
pub(super) struct DirectOperands<'a, V> {
    inputs: [Strided<V>; MAX_INPUTS],
    output: Strided<V>,
    borrow: PhantomData<&'a [V]>,
}

// SAFETY: it hands out only raw pointers, and those who use them keep to tiles of their own.
unsafe impl<V: Sync> Sync for DirectOperands<'_, V> {}

/// Steps count in scan order. Every element of so many lanes, steps and columns is in its tensor.
#[derive(Clone, Copy)]
pub(super) struct DirectTile<V> {
    pub inputs: [Strided<V>; MAX_INPUTS],
    pub output: Strided<V>,
    pub lanes: usize,
    pub steps: usize,
    pub columns: usize,
    /// Of the tree, above the leaves and within the tile.
    pub levels: usize,
    pub prefetches: bool,
}

impl<V: Copy> DirectTile<V> {
    /// Whether a lane is a run of memory, in one direction in every tensor that has steps.
    pub fn is_rows(&self) -> bool {
        let Strided { column, step, .. } = self.output;
        let follows = |input: &Strided<V>| [0, step].contains(&input.step);
        column == 0 && self.inputs[0].step == step && self.inputs.iter().all(follows)
    }

    pub fn lane(&self, lane: usize) -> Self {
        Self { lanes: 1, ..self.map(|side| Strided { first: side.at(lane, 0, 0), ..side }) }
    }

    /// The columns from `first` on as lanes, and the lanes as columns.
    pub fn transposed(&self, first: usize) -> Self {
        let swap = |side: Strided<V>| Strided {
            first: side.at(0, 0, first),
            column: side.lane,
            lane: side.column,
            ..side
        };
        Self { lanes: self.columns - first, columns: self.lanes, ..self.map(swap) }
    }

    /// The same tile, where only the name of its type differs.
    #[inline(always)]
    pub fn retyped<T: Number>(&self) -> DirectTile<T>
    where
        V: Number,
    {
        assert!(T::DTYPE == V::DTYPE);
        let retype = |Strided { first, column, step, lane, ahead }: Strided<V>| Strided {
            first: first.cast(),
            column,
            step,
            lane,
            ahead,
        };
        let Self { inputs: [a, b, c, d], output, lanes, steps, columns, levels, prefetches } =
            *self;
        DirectTile {
            inputs: [retype(a), retype(b), retype(c), retype(d)],
            output: retype(output),
            lanes,
            steps,
            columns,
            levels,
            prefetches,
        }
    }

    fn map(mut self, change: impl Fn(Strided<V>) -> Strided<V>) -> Self {
        self.inputs.iter_mut().chain([&mut self.output]).for_each(|side| *side = change(*side));
        self
    }
}

impl<'a, V: Number> DirectOperands<'a, V> {
    /// For an operator that reads nothing ahead, and has one output.
    pub fn new(
        call: &ScanCall,
        views: &'a [View],
        output: &'a Output,
        order: &DimOrder,
    ) -> Option<Self> {
        let DimOrder { len, inner, .. } = *order;
        (call.dtype == V::DTYPE).then_some(())?;
        let mut inputs = [Strided::new((ZEROS.as_ptr().cast(), [0; 3])); MAX_INPUTS];
        for (input, view) in inputs.iter_mut().zip(views) {
            *input = view.strided_memory(order, views[0].spec.sizes()).map(Strided::new)?;
            let has_runs = if inner > 1 { input.column == 1 } else { matches!(input.step, 0 | 1) };
            has_runs.then_some(())?;
        }
        let strides = [isize::from(inner > 1), inner as isize, (len * inner) as isize];
        let output = Strided::new((output.part::<V>(0, output.elements), strides));
        Some(Self { inputs, output, borrow: PhantomData })
    }

    /// The window, as runs of lanes that are equally far apart. Prefetches `ahead` tiles on.
    pub fn tiles(
        &self,
        geometry: &Geometry,
        window: &Window,
        ahead: usize,
    ) -> impl Iterator<Item = DirectTile<V>> {
        let (lanes, mut left) = (geometry.lanes, window.lanes.clone());
        let (steps, columns) = (window.steps.len(), window.columns.len());
        let (first_step, direction) = match geometry.reverse {
            true => (window.steps.end - 1, -1),
            false => (window.steps.start, 1),
        };
        let prefetches = geometry.prefetches;
        let in_chunks = lanes.per_row > 1;
        let rows_abut = |whole: &Strided<V>| whole.lane == whole.step * lanes.row_len as isize;
        let breaks = in_chunks && !(lanes.abut() && self.inputs.iter().all(rows_abut));
        std::iter::from_fn(move || {
            let first = left.clone().next()?;
            let count = match breaks {
                true => left.len().min(lanes.per_row - first % lanes.per_row),
                false => left.len(),
            };
            left.start += count;
            let step = lanes.first + first % lanes.per_row * lanes.len + first_step;
            let in_tile = |whole: Strided<V>| {
                let lane = if in_chunks { whole.step * lanes.len as isize } else { whole.lane };
                let to_next = match geometry.tiles {
                    1 => lane * geometry.group as isize,
                    _ => whole.step * direction * steps as isize,
                };
                Strided {
                    first: whole.at(first / lanes.per_row, step, window.columns.start),
                    step: whole.step * direction,
                    lane,
                    ahead: if prefetches { ahead as isize * to_next } else { NEARBY },
                    ..whole
                }
            };
            let Self { inputs, output, .. } = *self;
            let levels = geometry.levels_in_tile();
            Some(
                DirectTile { inputs, output, lanes: count, steps, columns, levels, prefetches }
                    .map(in_tile),
            )
        })
    }
}

//! Chooses how a scan runs. This is a pure function of the call, the shape and the threads.

use burn_core::tensor::DType;

use super::rows::FOUR_LEAVES;
use super::serial::has_loop;
use crate::algebra::OperatorId;
use crate::algebra::dtype::accumulator;
use crate::algebra::tree::FAN_OUT;
use crate::call::ScanCall;
use crate::call::shared::layout::Lanes;
use crate::cpu::force::Forced;

/// How a scan fills its vectors. All paths give the same bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScanPath {
    /// Several lanes, or several stretches of one, are transposed into a tile.
    Transposed,
    /// The adjacent columns of one lane are scanned where they lie.
    Columns,
    /// A sum of floats along adjacent steps has a leaf in each slot.
    Rows,
    /// Integers, and floats in very short or very few rows, take a plain loop in their own type.
    Serial,
}

impl ScanPath {
    /// From the most general path to the most special.
    #[cfg(any(test, feature = "_force"))]
    pub const ALL: [Self; 4] = [Self::Transposed, Self::Columns, Self::Rows, Self::Serial];
}

/// The slots in the widest vector.
pub(super) const VECTOR: usize = 8;
/// The most columns in a tile. Shorter runs of memory would defeat the prefetcher.
const WIDEST_STRIP: usize = 1024;
/// The fewest columns that are cut off to keep a thread busy.
const NARROWEST_STRIP: usize = 128;
/// A lane of up to this many elements is too little for a tile of its own.
const SMALL_LANE: usize = 512;
/// A thread with fewer lanes than this fills its vectors with stretches of one.
const ENOUGH_LANES: usize = 5;
/// A few lanes of a product or a recurrence that are longer than this are worth sharing among threads,
/// which a loop cannot do.
const LONGEST_LOOP: usize = 1 << 18;
/// One thread's loop over integers is about as fast as this many threads that share a lane.
const WORTH_THREADS: usize = 3;
/// A thread totals about this many elements of a shared lane at most, and then scans them from its cache.
const SHARED_ELEMENTS: usize = 1 << 17;

/// All that a plan depends on.
#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub call: &'a ScanCall,
    pub lanes: Lanes,
    /// The dtype of the first input.
    pub stored: DType,
    pub segmented: bool,
    /// The slots in a vector of the operator's kernel.
    pub vector_len: usize,
    pub threads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Plan {
    pub path: ScanPath,
    /// Whether the kernel runs as a plain loop. The tree then only gives each part of a split lane its start.
    pub is_loop: bool,
    /// The most columns that are scanned together.
    pub width: usize,
    /// If lanes are split, the steps in each task: a whole node of the tree. That lets threads share a
    /// lane, but reads it twice.
    pub task_steps: Option<usize>,
}

/// What is `forced` is ignored if it is not valid for the problem.
pub(super) fn plan(problem: &Problem, forced: Forced) -> Plan {
    let Problem { call, lanes, .. } = *problem;
    let path = forced.scan_path.filter(|&path| problem.allows(path));
    let path = path.unwrap_or_else(|| problem.fastest_path());
    let width = if path == ScanPath::Transposed { lanes.inner } else { problem.strip_width() };
    let task_steps = problem.task_steps(path, width);
    let signature = call.operator.signature();
    let splits = if signature.may_loop {
        problem.is_too_long_for_a_loop()
    } else {
        // A transposed task is worth its second pass if a quarter of its slots have steps.
        let shortest = if path == ScanPath::Transposed { task_steps / 4 } else { task_steps };
        path != ScanPath::Serial
            && lanes.len > shortest
            && forced.split_lanes.unwrap_or_else(|| problem.has_too_few_lanes(path, width))
    };
    let is_exact = signature.selects || !problem.stored.is_float();
    // A product forgets no rounding error, so in a long lane each leaf starts again from the tree.
    let would_drift = splits && call.operator == OperatorId::Product;
    Plan {
        path,
        is_loop: signature.may_loop && !would_drift || is_exact,
        width,
        task_steps: splits.then_some(task_steps),
    }
}

/// Whether [`ScanPath::Rows`] can take several of these lanes as one run of memory.
pub(super) fn rows_can_share_a_tile(lanes: &Lanes) -> bool {
    lanes.abut() && lanes.len.is_multiple_of(FOUR_LEAVES)
}

impl Problem<'_> {
    fn allows(&self, path: ScanPath) -> bool {
        let Self { call, lanes, stored, segmented, .. } = *self;
        let signature = call.operator.signature();
        match path {
            ScanPath::Transposed => lanes.inner <= WIDEST_STRIP,
            ScanPath::Columns => lanes.inner >= self.vector_len && !self.is_too_long_for_a_loop(),
            ScanPath::Rows => {
                signature.fixed_order && stored.is_float() && !segmented && lanes.inner == 1
            }
            ScanPath::Serial => {
                // Within one leaf, even a sum's tree is a loop.
                let is_loop = !signature.fixed_order || lanes.len <= FAN_OUT;
                let suits_floats =
                    matches!(stored, DType::F32 | DType::F64) && lanes.inner == 1 && is_loop;
                has_loop(signature)
                    && (!stored.is_float() || suits_floats && !self.is_too_long_for_a_loop())
                    && stored == call.dtype
                    && !segmented
            }
        }
    }

    fn fastest_path(&self) -> ScanPath {
        let Lanes { count, len, inner, .. } = self.lanes;
        let is_f64 = accumulator(self.stored, self.call.dtype) == DType::F64;
        let has_small_lanes = len * inner <= SMALL_LANE && count >= VECTOR;
        let has_few_lanes = count.div_ceil(self.threads) < ENOUGH_LANES;

        // A transposition takes four steps of eight lanes, and one of f64 costs twice as much. The loop of a
        // sum is so cheap that it wins for longer.
        let is_cheap = self.call.operator == OperatorId::Sum && self.lanes.abut();
        let is_short = len < if is_cheap { 8 } else { 4 } || is_f64 && len <= FAN_OUT;
        let suits_serial = match self.stored.is_float() {
            true => is_short || has_few_lanes && self.call.operator.signature().may_loop,
            false => self.strips(self.strip_width()) * WORTH_THREADS >= self.threads,
        };
        let suits_rows = !has_small_lanes || rows_can_share_a_tile(&self.lanes);
        let choices = [
            (ScanPath::Serial, suits_serial),
            (ScanPath::Rows, suits_rows),
            (ScanPath::Columns, !has_small_lanes),
        ];
        let choice = choices.into_iter().find(|&(path, suits)| suits && self.allows(path));
        choice.map_or(ScanPath::Transposed, |(path, _)| path)
    }

    /// Whether the lanes of a product or a recurrence are split. That changes its rounding, so this must not
    /// depend on the threads, and only one path may do it.
    fn is_too_long_for_a_loop(&self) -> bool {
        let Lanes { count, len, inner, .. } = self.lanes;
        self.call.operator.signature().may_loop
            && len > LONGEST_LOOP
            && inner < VECTOR / 2
            && count < VECTOR
    }

    /// Cuts the columns into equal strips, and into more of them if threads would otherwise idle.
    fn strip_width(&self) -> usize {
        let Lanes { count, inner, .. } = self.lanes;
        let for_threads = self.threads.div_ceil(count).min(inner / NARROWEST_STRIP);
        let strips = inner.div_ceil(WIDEST_STRIP).max(for_threads);
        inner.div_ceil(strips).next_multiple_of(2 * VECTOR).min(inner)
    }

    fn strips(&self, width: usize) -> usize {
        self.lanes.count * self.lanes.inner.div_ceil(width)
    }

    fn has_too_few_lanes(&self, path: ScanPath, width: usize) -> bool {
        let strips = self.strips(width);
        match path {
            ScanPath::Transposed => strips.div_ceil(self.threads) < ENOUGH_LANES,
            _ => strips * 4 < strips.next_multiple_of(self.threads) * 3,
        }
    }

    /// The largest node that fits in a core's cache and in the lane. A transposed task has a slot for
    /// each child of its node, and each child has at least one level of its own.
    fn task_steps(&self, path: ScanPath, width: usize) -> usize {
        let mut steps = FAN_OUT.pow(if path == ScanPath::Transposed { 3 } else { 2 });
        // A loop's rounding adds up along its stretch, so those stay short.
        if self.call.operator.signature().may_loop {
            return steps;
        }
        while steps * FAN_OUT * width <= SHARED_ELEMENTS && steps * FAN_OUT < self.lanes.len {
            steps *= FAN_OUT;
        }
        steps
    }
}

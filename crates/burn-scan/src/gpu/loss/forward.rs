//! The pass that summarises each row, and finds its results and the statistics that its gradient needs.
//!
//! A team of units summarises a row. If there are too few rows to fill the device, each is cut into parts
//! that have a team each, and a second launch merges their summaries.

use burn_core::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::summary::{COUNT, FIELDS, Fields, GAPS, MAX, SUM, empty, merge, merge_team, raise};
use super::{Pass, log_probs, mean, vector_size};
use crate::algebra::dtype::MEAN_SCALE;
use crate::call::{STATISTICS, Sums, WIDEST_GAP};
use crate::gpu::arithmetic::float_bits::{infinity, not_a_number};
use crate::gpu::arithmetic::math::{exp, ln_1p};
use crate::gpu::arithmetic::opaque::{is_infinite, is_nan};
use crate::gpu::bounds::{Bounds, bind_bounds, index_types};
use crate::gpu::device::limits::{UNITS, cube_dim};
use crate::gpu::device::team::team_and_member;
use crate::gpu::device::tensor::{
    FlatTensor, bindable, buffer, element, scratch, sequence, sizes, types,
};
use crate::gpu::device::tuning::Tuning;
use crate::gpu::device::view::FlatView;

/// The most logits that a unit loads in one turn of its loop.
const LOGITS_IN_TURN: usize = 16;
/// Rows are cut so that no unit takes more turns than this.
const MOST_TURNS: usize = 1024;

/// What a launch is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Config {
    /// The units that share a row or a part: a power of two.
    team: usize,
    vectors_in_turn: usize,
    sums: Sums,
    /// Whether the launch reads the summaries of parts instead of the logits.
    merges: bool,
    /// Whether each team has a whole row, and so writes its loss instead of a summary.
    finishes: bool,
    per_row: bool,
}

/// How the rows are shared among teams.
struct Plan {
    team: usize,
    vectors_in_turn: usize,
    turns_in_part: usize,
    parts: usize,
}

impl Plan {
    fn new([rows, classes, pitch]: [usize; 3], vector: usize, tuning: Tuning) -> Self {
        let misalignment = if pitch.is_multiple_of(vector) { 0 } else { vector - 1 };
        let vectors = (classes + misalignment).div_ceil(vector);
        let vectors_in_turn = vectors.min(LOGITS_IN_TURN / vector);
        let team = vectors.div_ceil(vectors_in_turn).next_power_of_two().min(UNITS);
        let turns = vectors.div_ceil(team * vectors_in_turn);
        // These cubes are small, so it takes several times the usual number to fill the device.
        let is_full = rows >= 4 * tuning.enough_cubes;
        let wanted_parts = if is_full { 1 } else { tuning.plenty_of_cubes.div_ceil(rows) };
        let turns_in_part = turns.div_ceil(wanted_parts).min(MOST_TURNS);
        Self { team, vectors_in_turn, turns_in_part, parts: turns.div_ceil(turns_in_part) }
    }
}

impl Pass<'_> {
    /// The logits have rows. The `outputs` are the losses, or for a mean its [terms](mean::TERM), and then the statistics.
    /// Log-probabilities have their own four.
    pub(super) fn summarise(&self, outputs: &[&CubeTensor]) {
        let (Self { sums, per_row, limits, .. }, [rows, classes]) = (*self, self.sizes());
        let (padded, targets, wide) =
            (self.padded_logits(), &bindable(&self.inputs[1]), outputs[0].dtype);
        let logits = FlatTensor::rows(&padded, sizes(&padded));
        let (pitch, vector) = (logits.elements() / rows, vector_size(&logits));
        let Plan { team, vectors_in_turn, turns_in_part, parts } =
            Plan::new([rows, classes, pitch], vector, limits.tuning);
        let first =
            Config { team, vectors_in_turn, sums, merges: false, finishes: parts == 1, per_row };
        let team = parts.next_power_of_two().min(UNITS);
        let second = (parts > 1).then_some(Config { team, merges: true, finishes: true, ..first });
        let summaries = second.map(|_| scratch(targets, FIELDS * rows * parts, wide));
        let lowest = if wide == DType::F64 { f64::MIN } else { f32::MIN.into() };
        let [index, wide_index] = index_types(targets.dtype);
        for config in [first].into_iter().chain(second) {
            let teams = if config.finishes { rows } else { rows * parts };
            // SAFETY: a team reads only the vectors, the label and the summaries of a row below `rows`, and
            // writes only its own summary, or its own loss and statistics.
            unsafe {
                summarise_rows::launch_unchecked(
                    &targets.client,
                    limits.grid(teams.div_ceil(UNITS / config.team)),
                    cube_dim(),
                    vector,
                    RowsLaunch::new(
                        logits.view(vector),
                        FlatTensor::rows(targets, sizes(targets)).view(1),
                        bind_bounds(self.rule, classes, targets.dtype),
                        sizes(&self.inputs[1]).iter().product::<usize>() / rows,
                        rows,
                        pitch,
                        parts,
                        turns_in_part,
                    ),
                    sequence(summaries.as_ref().map(buffer)),
                    sequence(outputs.iter().copied().map(buffer)),
                    InputScalar::new(self.smoothing, element(wide)),
                    InputScalar::new(lowest, element(wide)),
                    config,
                    types([padded.dtype, wide, index, wide_index]),
                );
            }
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub(super) struct Rows<E: Numeric, I: Numeric, N: Size> {
    pub logits: FlatView<E, N>,
    pub targets: FlatView<I, Const<1>>,
    /// The rows of the table that a label indexes are the classes.
    pub labels: Bounds,
    pub targets_in_row: usize,
    pub count: usize,
    /// From the start of one row to the next.
    pub pitch: usize,
    parts: usize,
    turns_in_part: usize,
}

#[cube(launch_unchecked)]
fn summarise_rows<E: Numeric, A: Float, I: Numeric, W: Numeric, N: Size>(
    rows: &Rows<E, I, N>,
    summaries: &mut Sequence<Box<[Vector<A, Fields>]>>,
    outputs: &mut Sequence<Box<[A]>>,
    smoothing: InputScalar,
    lowest: InputScalar,
    #[comptime] config: Config,
    #[define(E, A, I, W)] _types: [ElemType; 4],
) {
    let (team, member) = team_and_member(config.team);
    let classes = rows.labels.rows;
    let parts = if comptime![config.finishes] { 1usize.runtime() } else { rows.parts };
    let (row, lowest) = (team / parts, lowest.get::<A>());
    let mut label = 0usize;
    if comptime![config.sums != Sums::Entropy] {
        label = rows.labels.key::<I, W>(rows.targets.element(min(row, rows.count - 1)));
    }

    // Every unit must reach the team's barriers, even if its row is ignored or past the end.
    let mut own = empty::<A>(lowest);
    if row < rows.count && label < classes {
        if comptime![config.merges] {
            for part in range_stepped(member, rows.parts, config.team) {
                own = merge::<A>(own, summaries[0usize][row * rows.parts + part], config.sums);
            }
        } else {
            own = summarise::<E, A, I, N>(rows, row, label, team % parts, member, lowest, config);
        }
    }
    let whole = merge_team::<A>(own, config.team, config.sums);
    if row < rows.count && member == 0 {
        if comptime![config.finishes && config.sums == Sums::Entropy] {
            log_probs::finish::<E, A, I, W, N>(whole, rows, row, outputs);
        } else if comptime![config.finishes] {
            let chosen =
                A::cast_from(rows.logits.element(row * rows.pitch + min(label, classes - 1)));

            finish::<A>(whole, chosen, label, classes, smoothing.get::<A>(), row, outputs, config);
        } else {
            summaries.index_mut(0usize)[team] = whole;
        }
    }
}

/// One unit's share of a part of a row. Neighbouring units load neighbouring vectors.
#[cube]
fn summarise<E: Numeric, A: Float, I: Numeric, N: Size>(
    rows: &Rows<E, I, N>,
    row: usize,
    label: usize,
    part: usize,
    member: usize,
    lowest: A,
    #[comptime] config: Config,
) -> Vector<A, Fields> {
    let (size, classes, zero) = (N::value(), rows.labels.rows, A::from_int(0));
    let (start, stride) = (row * rows.pitch, comptime![config.team * config.vectors_in_turn]);
    let last = (start + classes - 1) / size;
    let first = start / size + part * rows.turns_in_part * stride;
    let end = min(first + rows.turns_in_part * stride, last + 1);

    let (mut summary, masked) = (empty::<A>(lowest), -infinity::<A>());
    for at in range_stepped(first + member, end, stride) {
        let (mut logits, mut are_labels) = (Sequence::<A>::new(), Sequence::<bool>::new());
        let mut greatest = summary.extract(MAX);
        #[unroll]
        for load in 0..config.vectors_in_turn {
            let place = at + comptime![load * config.team];
            let vector = rows.logits.vector(min(place, last));
            #[unroll]
            for slot in 0..size {
                // For an element of the row before, this difference wraps. Those of other rows count as masked.
                let class = place * size + slot - start;
                let x = select(class < classes, A::cast_from(vector.extract(slot)), masked);
                greatest = max(greatest, x);
                logits.push(x);
                are_labels.push(class == label);
            }
        }
        let (mut sum, mut gaps, mut count) = (zero, zero, zero);
        #[unroll]
        for step in 0..logits.len().comptime() {
            let x = logits[step];
            let term = exp::<A>(x - greatest);
            if comptime![config.sums == Sums::Entropy] {
                let gap = greatest - x;
                sum += select(gap == zero, zero, term);
                gaps += term * min(gap, A::new(WIDEST_GAP));
                count += select(gap == zero, A::from_int(1), zero);
            } else {
                sum += select(are_labels[step], zero, term);
            }
            if comptime![config.sums == Sums::Smoothing] {
                let counts = x >= lowest;
                gaps += select(counts, (greatest - x) * A::new(MEAN_SCALE), zero);
                count += select(counts, A::from_int(1), zero);
            }
        }
        let mut added = Vector::<A, Fields>::new(zero);
        added.insert(SUM, sum);
        added.insert(GAPS, gaps);
        added.insert(COUNT, count);
        summary = raise::<A>(summary, greatest, config.sums) + added;
    }
    summary
}

/// Writes the loss and the statistics of a whole row, given the logit of its label. A row with a bad label
/// gets NaN, as does one whose every class is masked.
#[cube]
#[allow(clippy::too_many_arguments, reason = "these are the kernel's own arguments")]
fn finish<A: Float>(
    whole: Vector<A, Fields>,
    chosen: A,
    label: usize,
    classes: usize,
    smoothing: A,
    row: usize,
    outputs: &mut Sequence<Box<[A]>>,
    #[comptime] config: Config,
) {
    let (zero, one, nan) = (A::from_int(0), A::from_int(1), not_a_number::<A>());
    let (greatest, others) = (whole.extract(MAX), whole.extract(SUM));
    let (is_ignored, is_greatest) = (label == classes, chosen == greatest);
    let own = exp::<A>(chosen - greatest);
    // The greatest logit alone adds 1.
    let sum = own + others;
    let is_valid = label < classes && !is_nan::<A>(sum) && sum > A::new(0.5);
    let gap = select(smoothing < one, (one - smoothing) * (greatest - chosen), zero);
    let excess = select(is_greatest, others, max(sum - one, zero));
    let (mut loss, mut share) = (ln_1p::<A>(excess) + gap, zero);
    if comptime![config.sums == Sums::Smoothing] {
        share = smoothing / max(whole.extract(COUNT), one);
        loss += share * whole.extract(GAPS) * A::new(comptime![1. / MEAN_SCALE]);
    }
    loss = select(is_ignored, zero, select(is_valid, loss, nan));

    let inverse_sum = select(is_valid, one / sum, nan);
    let of_label = select(
        others < own,
        smoothing - share - others * inverse_sum,
        own * inverse_sum - (one - smoothing) - select(is_infinite::<A>(chosen), zero, share),
    );

    let statistics = outputs.index_mut(1usize);
    statistics[row * STATISTICS] = greatest;
    statistics[row * STATISTICS + 1] = inverse_sum;
    statistics[row * STATISTICS + 2] = share;
    statistics[row * STATISTICS + 3] = of_label;
    let losses = outputs.index_mut(0usize);
    if config.per_row {
        losses[row] = loss;
    } else {
        losses[row * mean::TERM] = loss;
        losses[row * mean::TERM + 1] = loss * A::new(MEAN_SCALE);
        losses[row * mean::TERM + 2] = select(is_ignored, zero, one);
        losses[row * mean::TERM + 3] = zero;
    }
}

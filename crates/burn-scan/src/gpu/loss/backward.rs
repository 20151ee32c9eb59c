//! The gradient of the logits, with a unit for each vector. It takes their place where it can.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::{Pass, vector_size};
use crate::call::shared::layout::DimOrder;
use crate::call::{STATISTICS, Spec, Sums, WIDEST_GAP};
use crate::gpu::arithmetic::math::exp;
use crate::gpu::arithmetic::opaque::is_infinite;
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::bounds::{Bounds, bind_bounds, index_types};
use crate::gpu::device::limits::cube_dim;
use crate::gpu::device::tensor;
use crate::gpu::device::tensor::{FlatTensor, bindable, sequence, sizes, types, with_last_size};
use crate::gpu::device::view::FlatView;

impl Pass<'_> {
    /// For log-probabilities, the `statistics` are [coefficients](super::log_probs), and `upstream` is not read.
    pub(super) fn differentiate(&self, [statistics, upstream]: [&CubeTensor; 2]) -> CubeTensor {
        let (spec, [rows, classes]) = (Spec::of(&self.inputs[0]), self.sizes());
        let order = DimOrder::rows(spec.sizes());
        if rows * classes == 0 {
            return tensor::output(statistics, &spec, &order);
        }
        let in_place = FlatTensor::new(&self.inputs[0], &order).is_overwritable(&spec);
        let (padded, targets) = (self.padded_logits(), &bindable(&self.inputs[1]));
        let output = if in_place {
            padded.clone()
        } else {
            tensor::output(statistics, &Spec::of(&padded), &order)
        };
        let logits = FlatTensor::new(&padded, &order);
        let (pitch, vector, [index, wide_index]) =
            (logits.elements() / rows, vector_size(&logits), index_types(targets.dtype));
        // SAFETY: a unit reads and writes its own vector, if it has one, and reads what was saved for the rows
        // of that vector.
        unsafe {
            differentiate::launch_unchecked(
                &output.client,
                self.limits.grid_of_units(rows * pitch / vector),
                cube_dim(),
                vector,
                sequence((!in_place).then(|| logits.view(vector))),
                FlatTensor::new(&output, &order).view(vector),
                SavedLaunch::new(
                    FlatTensor::rows(targets, sizes(targets)).view(1),
                    bind_bounds(self.rule, classes, targets.dtype),
                    FlatTensor::list(statistics).view(1),
                    FlatTensor::list(upstream).view(1),
                    rows,
                    self.per_row,
                    self.sums == Sums::Entropy,
                ),
                pitch,
                rows * pitch / vector,
                !pitch.is_multiple_of(vector),
                types([spec.dtype, statistics.dtype, index, wide_index]),
            );
        }
        with_last_size(output, classes)
    }
}

#[derive(CubeType, CubeLaunch)]
struct Saved<A: Numeric, I: Numeric> {
    targets: FlatView<I, Const<1>>,
    /// The rows of the table that a label indexes are the classes.
    labels: Bounds,
    statistics: FlatView<A, Const<1>>,
    upstream: FlatView<A, Const<1>>,

    rows: usize,
    #[cube(comptime)]
    per_row: bool,
    #[cube(comptime)]
    has_entropy: bool,
}

/// All that the gradient of a row's logits depends on.
#[derive(CubeType)]
struct Row<A: Float> {
    label: usize,
    of_label: A,
    max: A,
    inverse_sum: A,
    share: A,
    upstream: A,
    passes_nothing: bool,
    #[cube(comptime)]
    has_entropy: bool,
}

#[cube]
impl<A: Float> Row<A> {
    fn load<I: Numeric, W: Numeric>(saved: &Saved<A, I>, row: usize) -> Row<A> {
        let (zero, first) = (A::from_int(0), row * STATISTICS);
        let (inverse_sum, share) =
            (saved.statistics.element(first + 1), saved.statistics.element(first + 2));
        let of_label = saved.statistics.element(first + 3);
        let (mut label, mut upstream) = (0usize, A::from_int(1));
        let mut passes_nothing = inverse_sum == zero && share == zero && of_label == zero;
        if comptime![!saved.has_entropy] {
            label = saved.labels.key::<I, W>(saved.targets.element(row));
            upstream = if comptime![saved.per_row] {
                saved.upstream.element(row)
            } else {
                saved.upstream.element(0usize) / saved.statistics.element(saved.rows * STATISTICS)
            };
            // A bad label poisons its row whatever the upstream gradient is.
            passes_nothing =
                label == saved.labels.rows || (label < saved.labels.rows && upstream == zero);
        }
        let max = saved.statistics.element(first);
        Row::<A> {
            label,
            of_label,
            max,
            inverse_sum,
            share,
            upstream,
            passes_nothing,
            has_entropy: comptime![saved.has_entropy],
        }
    }

    fn gradient(&self, x: A, class: usize) -> A {
        // A row that has `+inf` is NaN anyway.
        let (zero, is_masked) = (A::from_int(0), is_infinite::<A>(x));
        let (weight, gap) = (select(is_masked, zero, exp::<A>(x - self.max)), self.max - x);
        let gradient = if self.has_entropy {
            select(
                gap == zero,
                self.of_label,
                weight * (self.inverse_sum + self.share * min(gap, A::new(WIDEST_GAP))),
            )
        } else {
            select(
                class == self.label,
                self.of_label,
                weight * self.inverse_sum - select(is_masked, zero, self.share),
            )
        };
        select(self.passes_nothing, zero, gradient * self.upstream)
    }
}

/// Without `logits`, they are read from `gradients`. `straddles` says whether a vector can span rows.
#[cube(launch_unchecked)]
fn differentiate<E: Numeric, A: Float, I: Numeric, W: Numeric, N: Size>(
    logits: &Sequence<FlatView<E, N>>,
    gradients: &mut FlatView<E, N>,
    saved: &Saved<A, I>,
    by_pitch: FastDivmod<usize>,
    vectors: usize,
    #[comptime] straddles: bool,
    #[define(E, A, I, W)] _types: [ElemType; 4],
) {
    if ABSOLUTE_POS < vectors {
        let (size, offset) = (N::value(), gradients.offset(ABSOLUTE_POS));
        let mut values = if logits.len().comptime() > 0 {
            logits[0usize].vector(ABSOLUTE_POS)
        } else {
            gradients.data[offset]
        };
        let (row, class) = by_pitch.div_mod(ABSOLUTE_POS * size);
        if straddles && class + size > saved.labels.rows {
            #[unroll]
            for slot in 0..size {
                let (row, class) = by_pitch.div_mod(ABSOLUTE_POS * size + slot);
                let x = A::cast_from(values.extract(slot));
                values.insert(
                    slot,
                    narrow::<A, E>(Row::<A>::load::<I, W>(saved, row).gradient(x, class)),
                );
            }
        } else {
            let row = Row::<A>::load::<I, W>(saved, row);
            #[unroll]
            for slot in 0..size {
                let x = A::cast_from(values.extract(slot));
                values.insert(slot, narrow::<A, E>(row.gradient(x, class + slot)));
            }
        }
        gradients.data[offset] = values;
    }
}

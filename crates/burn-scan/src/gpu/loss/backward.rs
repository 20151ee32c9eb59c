//! The gradient of the logits, with a unit for each vector. It takes their place where it can.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::vector_size;
use crate::call::shared::layout::DimOrder;
use crate::call::{CrossEntropyCall, STATISTICS, Spec};
use crate::gpu::arithmetic::math::exp;
use crate::gpu::arithmetic::opaque::is_infinite;
use crate::gpu::arithmetic::rounding::narrow;
use crate::gpu::bounds::{Bounds, bind_bounds, index_types};
use crate::gpu::device::limits::{Limits, cube_dim};
use crate::gpu::device::tensor;
use crate::gpu::device::tensor::{FlatTensor, sequence, types};
use crate::gpu::device::view::FlatView;

pub(super) fn run(
    call: &CrossEntropyCall,
    inputs: &[CubeTensor],
    spec: &Spec,
    limits: Limits,
) -> CubeTensor {
    let (order, targets, wide) = (DimOrder::rows(spec.sizes()), &inputs[1], inputs[2].dtype);
    if spec.shape.num_elements() == 0 {
        return tensor::output(targets, spec, &order);
    }
    let logits = FlatTensor::new(&inputs[0], &order);
    let in_place = logits.is_overwritable(spec);
    let output = if in_place { inputs[0].clone() } else { tensor::output(targets, spec, &order) };
    let (rows, classes, vector) = (spec.shape[0], spec.shape[1], vector_size(&logits));
    let (vectors, [index, wide_index]) = (rows * classes / vector, index_types(targets.dtype));
    let [statistics, upstream] = [2, 3].map(|place| FlatTensor::list(&inputs[place]));
    // SAFETY: a unit reads and writes its own vector, if it has one, and reads what was saved for the rows
    // of that vector.
    unsafe {
        differentiate::launch_unchecked(
            &output.client,
            limits.grid_of_units(vectors),
            cube_dim(),
            vector,
            sequence((!in_place).then(|| logits.view(vector))),
            FlatTensor::new(&output, &order).view(vector),
            SavedLaunch::new(
                FlatTensor::list(targets).view(1),
                bind_bounds(call.rule(), classes, targets.dtype),
                statistics.view(1),
                upstream.view(1),
                rows,
                call.per_row,
            ),
            classes,
            vectors,
            !classes.is_multiple_of(vector),
            types([spec.dtype, wide, index, wide_index]),
        );
    }
    output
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
}

#[cube]
impl<A: Float> Row<A> {
    fn load<I: Numeric, W: Numeric>(saved: &Saved<A, I>, row: usize) -> Row<A> {
        let (label, classes) =
            (saved.labels.key::<I, W>(saved.targets.element(row)), saved.labels.rows);
        let upstream = if comptime![saved.per_row] {
            saved.upstream.element(row)
        } else {
            saved.upstream.element(0usize) / saved.statistics.element(saved.rows * STATISTICS)
        };
        // A bad label poisons its row whatever the upstream gradient is.
        let is_unused = upstream == A::from_int(0);
        Row::<A> {
            label,
            of_label: saved.statistics.element(row * STATISTICS + 3),
            max: saved.statistics.element(row * STATISTICS),
            inverse_sum: saved.statistics.element(row * STATISTICS + 1),
            share: saved.statistics.element(row * STATISTICS + 2),
            upstream,
            passes_nothing: label == classes || (label < classes && is_unused),
        }
    }

    fn gradient(&self, x: A, class: usize) -> A {
        // A row that has `+inf` is NaN anyway.
        let (zero, is_masked) = (A::from_int(0), is_infinite::<A>(x));
        let probability = select(is_masked, zero, exp::<A>(x - self.max)) * self.inverse_sum;
        let gradient = select(
            class == self.label,
            self.of_label,
            probability - select(is_masked, zero, self.share),
        );
        select(self.passes_nothing, zero, gradient * self.upstream)
    }
}

/// Without `logits`, they are read from `gradients`. `straddles` says whether a vector can span rows.
#[cube(launch_unchecked)]
fn differentiate<E: Numeric, A: Float, I: Numeric, W: Numeric, N: Size>(
    logits: &Sequence<FlatView<E, N>>,
    gradients: &mut FlatView<E, N>,
    saved: &Saved<A, I>,
    by_classes: FastDivmod<usize>,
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
        let (row, class) = by_classes.div_mod(ABSOLUTE_POS * size);
        if straddles && class + size > saved.labels.rows {
            #[unroll]
            for slot in 0..size {
                let (row, class) = by_classes.div_mod(ABSOLUTE_POS * size + slot);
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

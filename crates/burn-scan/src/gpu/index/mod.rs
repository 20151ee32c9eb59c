//! Reading, adding and reducing at indices.

mod dot;
pub(super) mod edges;
pub(super) mod fill;
mod groups;
mod items;
mod mean;
mod rank_sort;
mod read;
mod reduce_sorted;
mod reduce_unsorted;
mod total;
#[cfg(feature = "autotune")]
pub(super) mod tune;
mod values;

use burn_cubecl::tensor::CubeTensor;

use super::bounds::{BoundsLaunch, bind_bounds};
use super::device::limits::Limits;
use super::device::tensor;
use super::device::tensor::{FlatTensor, order_of, sizes, vector_dividing};
use super::sort::keys::{KeyList, Sorted};
use super::sort::radix;
use crate::call::shared::layout::DimOrder;
use crate::call::{Dims, IndexAction, IndexCall, IndexRule, ReduceCall, Reduction, Spec};
use fill::Fill;
use total::Target;
use values::Gathered;

/// A table of `[outer, rows, inner]`, and values of `[outer, items, inner]`.
struct IndexJob<'a> {
    rows: usize,
    items: usize,
    inner: usize,
    indices: FlatTensor<'a>,
    /// One index for each item, rather than for each value.
    shared: bool,
    rule: IndexRule,
    /// If the items are edges, how their values are found.
    edges: Option<Gathered<'a>>,
    limits: Limits,
}

impl<'a> IndexJob<'a> {
    fn new(
        indices: &'a CubeTensor,
        dim: usize,
        rule: IndexRule,
        rows: usize,
        order: &DimOrder,
        limits: Limits,
    ) -> Self {
        let shared = sizes(indices).len() == 1;
        Self {
            rows,
            items: sizes(indices)[if shared { 0 } else { dim }],
            inner: order.inner,
            indices: if shared {
                FlatTensor::list(indices)
            } else {
                FlatTensor::new(indices, order)
            },
            shared,
            rule,
            edges: None,
            limits,
        }
    }

    fn bind_bounds(&self) -> BoundsLaunch {
        bind_bounds(self.rule, self.rows, self.indices.tensor.dtype)
    }

    fn keys(&self) -> KeyList<'a> {
        let lanes = (!self.shared && self.inner > 1).then_some([self.items, self.inner]);
        KeyList { tensor: self.indices.clone(), rows: Some((self.rule, self.rows)), lanes }
    }

    /// The key of a bad index, which no other exceeds.
    fn greatest_key(&self) -> usize {
        self.rows + 1
    }

    fn radix_sort(&self, digit_bits: u32) -> Sorted {
        radix::sort(&self.keys(), self.greatest_key() as u32, digit_bits, self.limits)
    }

    /// How many columns of these tensors one unit can take at a time.
    fn vector_size<const COUNT: usize>(&self, tensors: [&FlatTensor; COUNT]) -> usize {
        let most = tensors.into_iter().map(FlatTensor::vector).min().unwrap_or(1);
        if self.shared { vector_dividing(most, &[self.inner]) } else { 1 }
    }

    /// `fill` is what the target's table needs first, unless it is the input itself.
    fn reduce(&self, fill: Option<Fill>, values: &FlatTensor, target: &Target) {
        let tuning = self.limits.tuning;
        // Only the kernel for sorted items can gather its values.
        let few_items = if self.edges.is_some() { 0 } else { tuning.few_items };
        if self.items > few_items && self.indices.elements() <= tuning.few_indices {
            log::debug!(target: "burn_scan::plan", "rank sort");
            let sorted = rank_sort::sort(self, fill.as_ref());
            return reduce_sorted::run(self, &sorted, values, target);
        }
        if let Some(fill) = fill {
            fill.run(self.limits);
        }
        if self.items > few_items {
            #[cfg(feature = "autotune")]
            let digit_bits = tune::fastest_digit(self);
            #[cfg(not(feature = "autotune"))]
            let digit_bits = tuning.digit_bits;
            log::debug!(target: "burn_scan::plan", "radix sort, {digit_bits}-bit digit");
            reduce_sorted::run(self, &self.radix_sort(digit_bits), values, target);
        } else if self.items > 0 {
            log::debug!(target: "burn_scan::plan", "no sort");
            reduce_unsorted::run(self, values, target);
        }
    }
}

pub(super) fn run(
    call: &IndexCall,
    inputs: Vec<CubeTensor>,
    spec: &Spec,
    limits: Limits,
) -> CubeTensor {
    let &IndexCall { action, dim, rule } = call;
    let order = order_of(&inputs[0], Dims::only(dim));
    let output = tensor::output(&inputs[0], spec, &order);
    if spec.sizes().contains(&0) {
        return output;
    }
    let [first, table] = [&inputs[0], &output].map(|tensor| FlatTensor::new(tensor, &order));
    let job =
        |rows: usize| IndexJob::new(&inputs[inputs.len() - 1], dim, rule, rows, &order, limits);
    if let IndexAction::AddToZeros { len } = action {
        let target = Target { table: &table, winners: None, reduction: Reduction::ADD };
        job(len).reduce(Some(Fill::copy(None, &table)), &first, &target);
    } else {
        let winners = (action == IndexAction::ReadWon).then(|| FlatTensor::new(&inputs[1], &order));
        read::run(&job(order.len), &first, winners.as_ref(), &table);
    }
    output
}

pub(super) fn reduce(
    call: &ReduceCall,
    inputs: &[CubeTensor],
    specs: &[Spec],
    limits: Limits,
) -> Vec<CubeTensor> {
    let order = order_of(&inputs[0], Dims::only(call.dim));
    let flat = |tensor| FlatTensor::new(tensor, &order);
    let first = flat(&inputs[0]);
    let in_place = first.is_overwritable(&specs[0]);
    let output = |(place, spec): (usize, &Spec)| match in_place && place == 0 {
        true => inputs[0].clone(),
        false => tensor::output(&inputs[0], spec, &order),
    };
    let outputs = Vec::from_iter(specs.iter().enumerate().map(output));
    if !specs[0].sizes().contains(&0) {
        let (table, winners) = (flat(&outputs[0]), outputs.get(1).map(flat));
        winners.iter().for_each(|winners| Fill::copy(None, winners).run(limits));
        let target = Target { table: &table, winners: outputs.get(1), reduction: call.reduction };
        let fill = (!in_place).then(|| Fill::copy(Some(&first), &table));
        let job = IndexJob::new(&inputs[2], call.dim, call.rule, order.len, &order, limits);
        job.reduce(fill, &flat(&inputs[1]), &target);
    }
    outputs
}

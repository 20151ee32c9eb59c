//! The definitions that the kernels are held to.

use std::ops::Add;

use burn_scan::{Reduce, Side};

use super::host::{Host, places};
use super::options::Options;

/// The summation order, as docs/numerics.md states it.
fn tree<T: Copy + Default + Add<Output = T>>(lane: &mut [T]) {
    let mut child = 1;
    while child < lane.len() {
        for node in lane.chunks_mut(16 * child) {
            let mut before = T::default();
            for run in node.chunks_mut(child) {
                run.iter_mut().for_each(|element| *element = before + *element);
                before = run[run.len() - 1];
            }
        }
        child *= 16;
    }
}

/// `cumsum` with totals of type `T`, which `narrow` converts to.
pub fn tree_sums<T, const D: usize>(
    x: &Host<D>,
    options: &Options<D>,
    narrow: fn(f64) -> T,
) -> Host<D>
where
    T: Copy + Default + Add<Output = T> + Into<f64>,
{
    let mut sums = Host::zeros(x.shape);
    options.for_each_segment(x.shape, |segment| {
        let mut lane: Vec<T> = segment.iter().map(|&(place, _)| narrow(x.at(place))).collect();
        tree(&mut lane);
        for (&(place, _), sum) in segment.iter().skip(options.exclusive.into()).zip(lane) {
            *sums.at_mut(place) = sum.into();
        }
    });
    sums
}

pub fn f32_sums<const D: usize>(x: &Host<D>, options: &Options<D>) -> Vec<f64> {
    tree_sums(x, options, |value| value as f32).values
}

/// The place in a table that an index names. `indices` has the table's rank, and broadcasts.
fn named<const D: usize>(
    mut place: [usize; D],
    dim: usize,
    indices: &Host<D>,
    len: usize,
) -> [usize; D] {
    place[dim] = indices.at(place).rem_euclid(len as f64) as usize;
    place
}

pub fn read_at<const D: usize>(table: &Host<D>, dim: usize, indices: &Host<D>) -> Host<D> {
    let mut shape = table.shape;
    shape[dim] = indices.shape[dim];
    let read = |place: [usize; D]| table.at(named(place, dim, indices, table.shape[dim]));
    Host { shape, values: places(shape).map(read).collect() }
}

pub fn add_at<const D: usize>(
    table: &Host<D>,
    dim: usize,
    indices: &Host<D>,
    values: &Host<D>,
) -> Host<D> {
    let mut sums = table.clone();
    for place in places(values.shape) {
        *sums.at_mut(named(place, dim, indices, table.shape[dim])) += values.at(place);
    }
    sums
}

/// The order of adding at indices, as docs/numerics.md states it.
fn blocks<T: Copy + Default + Add<Output = T>>(start: T, values: &[T]) -> T {
    let runs = values.chunks_exact(64);
    let rest = runs.remainder();
    let sums = Vec::from_iter(runs.map(|run| run.iter().copied().fold(T::default(), T::add)));
    let total = if sums.is_empty() { start } else { blocks(start, &sums) };
    rest.iter().copied().fold(total, T::add)
}

/// [`add_at`] in that order, with totals of type `T`, which `narrow` converts to.
pub fn add_in_blocks<T, const D: usize>(
    table: &Host<D>,
    dim: usize,
    indices: &Host<D>,
    values: &Host<D>,
    narrow: fn(f64) -> T,
) -> Host<D>
where
    T: Copy + Default + Add<Output = T> + Into<f64>,
{
    let mut lists = vec![Vec::new(); table.values.len()];
    for place in places(values.shape) {
        let target = table.flat(named(place, dim, indices, table.shape[dim]));
        lists[target].push(narrow(values.at(place)));
    }
    let sum = |(&start, list): (&f64, Vec<T>)| blocks(narrow(start), &list).into();
    Host { shape: table.shape, values: table.values.iter().zip(lists).map(sum).collect() }
}

/// The result of a reduction at indices in f64, and for each element of the table and of the values
/// its weight in the result that it takes part in.
pub fn reduce_at<const D: usize>(
    table: &Host<D>,
    dim: usize,
    indices: &Host<D>,
    values: &Host<D>,
    (reduce, include_self): (Reduce, bool),
) -> [Host<D>; 3] {
    let mut arrivals = vec![Vec::new(); table.values.len()];
    for place in places(values.shape) {
        let target = table.flat(named(place, dim, indices, table.shape[dim]));
        arrivals[target].push((1, values.flat(place)));
    }
    let inputs = [table, values];
    let (mut result, mut weights) = (table.clone(), inputs.map(|input| Host::zeros(input.shape)));
    for (target, mut parts) in arrivals.into_iter().enumerate() {
        if include_self || parts.is_empty() {
            parts.insert(0, (0, target));
        }
        let value = |&(input, flat): &(usize, usize)| inputs[input].values[flat];
        let beats = |later: f64, holder: f64| match reduce {
            Reduce::Max => later >= holder || later.is_nan(),
            Reduce::Min => later <= holder || later.is_nan(),
            _ => true,
        };
        if !matches!(reduce, Reduce::Sum | Reduce::Mean) {
            let better =
                |holder, later| if beats(value(&later), value(&holder)) { later } else { holder };
            parts = Vec::from_iter(parts.into_iter().reduce(better));
        }
        let divisor = if reduce == Reduce::Mean { parts.len() as f64 } else { 1. };
        result.values[target] = parts.iter().map(value).sum::<f64>() / divisor;
        parts.iter().for_each(|&(input, flat)| weights[input].values[flat] = 1. / divisor);
    }
    let [of_table, of_values] = weights;
    [result, of_table, of_values]
}

/// Every reduction, with and without the table's own values.
pub fn reductions() -> impl Iterator<Item = (Reduce, bool)> {
    use Reduce::*;
    [Sum, Mean, Max, Min, Last].into_iter().flat_map(|reduce| [(reduce, true), (reduce, false)])
}

/// How many elements of each value's lane are below it, or for `Right` not above it.
pub fn count_below<const D: usize>(sorted: &Host<D>, values: &Host<D>, side: Side) -> Vec<f64> {
    let below = |left: f64, right: f64| left < right || (right.is_nan() && !left.is_nan());
    let count = |mut place: [usize; D]| {
        let value = values.at(place);
        let counts = |&step: &usize| {
            place[D - 1] = step;
            match side {
                Side::Left => below(sorted.at(place), value),
                Side::Right => !below(value, sorted.at(place)),
            }
        };
        (0..sorted.shape[D - 1]).filter(counts).count() as f64
    };
    places(values.shape).map(count).collect()
}

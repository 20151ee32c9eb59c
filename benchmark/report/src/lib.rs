//! One short run on any device. It is async, since a browser cannot block.

mod agreement;
mod case;
mod chunked;
mod comparison;
mod markdown;
mod plan;
mod row;
pub mod side;
#[cfg(test)]
mod tests;
mod verdict;
mod workloads;

use anyhow::{Context, Result};
use burn::tensor::{Device, Tensor};

use agreement::{Agreement, is_burn_right};
use case::{Case, Operator};
pub use chunked::chunked_delta_rule;
use comparison::{Comparison, Speed};
pub use markdown::markdown;
use row::Figures;
pub use row::{HEADINGS, Row, TERMS, digits};
use side::{ROUNDS, SLOW_MS, Side, median};
pub use verdict::verdict;
pub use workloads::{WORKLOADS, Workload, duplicate, random};

/// That of every crate in the workspace.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const FEWEST_ELEMENTS: usize = 1 << 12;
/// A page's memory must also hold the CPU's inputs and results.
const MOST_ELEMENTS: usize = if cfg!(target_family = "wasm") { 1 << 25 } else { 1 << 27 };
/// The workloads grow until a copy takes this long. A GPU that is fast has the memory too.
const COPY_MS: f64 = 4.;
/// Burn's scan is quadratic, so its workload stops growing when it takes this long.
const BURN_MS: f64 = 20.;

/// Gives a row for each of the [`WORKLOADS`], and hands on the rows so far as each is measured. A workload that
/// fails does not stop the others, unless the device is then lost. `buffer_bytes` is the most that one tensor may take.
pub async fn run(
    device: &Device,
    buffer_bytes: u64,
    mut on_rows: impl FnMut(&[Row]) -> Result<()>,
) -> Result<Vec<Row>> {
    let most = 1 << (buffer_bytes / 4).min(MOST_ELEMENTS as u64).ilog2();
    let elements = grow(most, COPY_MS, async |elements| {
        copy(&random(device, [1, elements, 1])).time(device, is_gpu(device)).await
    });
    let elements = elements.await?;
    let mut rows = Vec::new();
    for workload in &WORKLOADS {
        let make = |size: usize| (workload.make)(device, size);
        let (figures, failure) = match measure(device, elements, make).await {
            Ok(figures) => (figures, None),
            Err(error) if !is_working(device).await => {
                return Err(error.context("the device was lost"));
            }
            Err(error) => (None, Some(format!("{error:#}"))),
        };
        rows.push(Row { workload: workload.name, figures, failure });
        on_rows(&rows)?;
    }
    Ok(rows)
}

async fn is_working(device: &Device) -> bool {
    let read = (Tensor::<1>::ones([1], device) * 2.).into_data_async().await;
    read.is_ok_and(|data| data.iter::<f32>().eq([2.]))
}

async fn measure(
    device: &Device,
    elements: usize,
    make: impl Fn(usize) -> Option<Case>,
) -> Result<Option<Figures>> {
    let Some(case) = make(elements) else { return Ok(None) };
    let (output, plan) = plan::of(device, || (case.ours)(&case)).await?;
    let traffic = case.traffic(&output);
    let agreement =
        if is_gpu(device) { Some(Agreement::check(&case, output).await?) } else { None };
    let comparison = match case.burn {
        Some(burn) => compare(device, burn, elements, make).await?,
        None => None,
    };
    let burn_is_wrong = case.burn.is_some() && comparison.is_none();
    let speed = match &comparison {
        Some(comparison) if comparison.shape == case.shape() => comparison.ours,
        _ => {
            let sides = [call(&case, case.ours), copy(case.largest_input())];
            let [ours, copy] = take_turns(device, sides).await?;
            Speed::new(&ours, median(copy) * traffic)
        }
    };
    Ok(Some(Figures { shape: case.shape(), plan, speed, comparison, burn_is_wrong, agreement }))
}

/// The first power of two for which `time` reaches `enough_ms`, or else `most`.
async fn grow(
    most: usize,
    enough_ms: f64,
    time: impl AsyncFn(usize) -> Result<f64>,
) -> Result<usize> {
    let mut elements = FEWEST_ELEMENTS;
    while elements < most && time(elements).await? < enough_ms {
        elements *= 2;
    }
    Ok(elements)
}

/// Every side takes the same shape, which may be smaller than that of `elements`. Gives none if Burn's result is wrong.
async fn compare(
    device: &Device,
    burn: Operator,
    elements: usize,
    make: impl Fn(usize) -> Option<Case>,
) -> Result<Option<Comparison>> {
    let make = |size: usize| make(size).context("a workload exists at every size");
    let time = async |size: usize| call(&make(size)?, burn).time(device, is_gpu(device)).await;
    let case = make(grow(elements, BURN_MS, time).await?)?;
    if !is_burn_right(&case, burn).await? {
        return Ok(None);
    }
    let traffic = case.traffic(&(case.ours)(&case));
    let sides = [call(&case, case.ours), call(&case, burn), copy(case.largest_input())];
    let [ours, burn, copy] = take_turns(device, sides).await?;
    Ok(Some(Comparison::new(case.shape(), &ours, &burn, median(copy) * traffic)))
}

fn is_gpu(device: &Device) -> bool {
    *device != Device::flex()
}

fn call(case: &Case, operator: Operator) -> Side<'_> {
    Side::new("call", move || case, operator)
}

fn copy(x: &Tensor<3>) -> Side<'_> {
    Side::new("copy", move || x, duplicate)
}

/// The milliseconds of each side in each round.
async fn take_turns<const N: usize>(
    device: &Device,
    sides: [Side<'_>; N],
) -> Result<[Vec<f64>; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for (side, times) in sides.iter().zip(&mut samples) {
            if times.iter().all(|&ms| ms <= SLOW_MS) {
                times.push(side.time(device, is_gpu(device)).await?);
            }
        }
    }
    Ok(samples)
}

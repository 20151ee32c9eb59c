//! One short run on any device. It is async, since a browser cannot block.

mod plan;
mod row;
pub mod side;
mod workloads;

use anyhow::{Context, Result};
use burn::tensor::{Device, Tensor};

pub use row::{Bits, HEADINGS, Row, digits};
use row::{BurnFigures, Figures};
use side::{ROUNDS, SLOW_MS, Side, median};
use workloads::{Case, Operator, WORKLOADS};
pub use workloads::{duplicate, random};

const FEWEST_ELEMENTS: usize = 1 << 12;
/// A page's memory must also hold the CPU's inputs and results.
const MOST_ELEMENTS: usize = if cfg!(target_family = "wasm") { 1 << 25 } else { 1 << 27 };
/// The workloads grow until a copy takes this long. A GPU that is fast has the memory too.
const COPY_MS: f64 = 4.;
/// Burn's scan is quadratic, so its workload stops growing when it takes this long.
const BURN_MS: f64 = 20.;

/// Hands on each row as it is measured. `buffer_bytes` is the most that one tensor may take.
pub async fn run(
    device: &Device,
    buffer_bytes: u64,
    mut on_row: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let most = 1 << (buffer_bytes / 4).min(MOST_ELEMENTS as u64).ilog2();
    let elements = grow(most, COPY_MS, async |elements| {
        copy(&random(device, [1, elements, 1])).time(device, is_gpu(device)).await
    });
    let elements = elements.await?;
    for (workload, make) in WORKLOADS {
        let figures = match make(device, elements) {
            Some(case) => Some(measure(device, &case, elements, |size| make(device, size)).await?),
            None => None,
        };
        on_row(Row { workload, figures })?;
    }
    Ok(())
}

/// `case` is what `make` gives for `elements`.
async fn measure(
    device: &Device,
    case: &Case,
    elements: usize,
    make: impl Fn(usize) -> Option<Case>,
) -> Result<Figures> {
    let bits = compare_bits(device, case).await?;
    let plan = plan::of(device, || (case.ours)(case)).await?;
    let [ms, copy] =
        take_turns(device, [call(case, case.ours), copy(case.largest_input())]).await?;
    let burn = match case.burn {
        Some(burn) => Some(measure_burn(device, burn, elements, make).await?),
        None => None,
    };
    Ok(Figures { shape: case.shape(), plan, ms, share: share(case, ms, copy), burn, bits })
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

/// By `==`, since the sign of a zero is not promised.
async fn compare_bits(device: &Device, case: &Case) -> Result<Bits> {
    if !is_gpu(device) {
        return Ok(Bits::OnTheCpu);
    }
    if !case.exact {
        return Ok(Bits::NotPromised);
    }
    let on_cpu = (case.ours)(&case.on(&Device::flex()).await?).into_data_async().await?;
    let on_gpu = (case.ours)(case).into_data_async().await?;
    Ok(if on_gpu.iter::<f32>().eq(on_cpu.iter::<f32>()) { Bits::Same } else { Bits::Different })
}

/// The bytes a second of a call that takes `ms`, over those of a copy of its largest input.
fn share(case: &Case, ms: f64, copy_ms: f64) -> f64 {
    let bytes = |x: &Tensor<3>| x.shape().num_elements() * x.dtype().size();
    // The output has the first input's size.
    let moved = case.inputs.iter().map(bytes).sum::<usize>() + bytes(&case.inputs[0]);
    moved as f64 / ms / (2. * bytes(case.largest_input()) as f64 / copy_ms)
}

/// Every side takes the same shape, which may be smaller than the full one.
async fn measure_burn(
    device: &Device,
    burn: Operator,
    elements: usize,
    make: impl Fn(usize) -> Option<Case>,
) -> Result<BurnFigures> {
    let make = |size: usize| make(size).context("a workload exists at every size");
    let time = async |size: usize| call(&make(size)?, burn).time(device, is_gpu(device)).await;
    let case = make(grow(elements, BURN_MS, time).await?)?;
    let sides = [call(&case, case.ours), call(&case, burn), copy(case.largest_input())];
    let [ours, burn, copy] = take_turns(device, sides).await?;
    Ok(BurnFigures { shape: case.shape(), ratio: burn / ours, share: share(&case, burn, copy) })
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

async fn take_turns<const N: usize>(device: &Device, sides: [Side<'_>; N]) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for (side, times) in sides.iter().zip(&mut samples) {
            if times.iter().all(|&ms| ms <= SLOW_MS) {
                times.push(side.time(device, is_gpu(device)).await?);
            }
        }
    }
    Ok(samples.map(median))
}

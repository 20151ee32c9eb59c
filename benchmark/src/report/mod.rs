//! One short run on any GPU, printed as Markdown.

mod plan;
mod workloads;

use anyhow::{Context, Result, ensure};
use burn::tensor::{Device, Tensor};
use transformer::device::Backend;

use crate::bench::{Bench, duplicate};
use crate::side::Side;
use crate::table::{KEPT, digits};
use workloads::{Case, WORKLOADS};

const FEWEST_ELEMENTS: usize = 1 << 12;
const MOST_ELEMENTS: usize = 1 << 27;
/// The workloads grow until a copy takes this long. A GPU that is fast has the memory too.
const COPY_MS: f64 = 4.;
/// Burn's scan is quadratic, so its workload stops growing when it takes this long.
const BURN_MS: f64 = 20.;

pub fn run() -> Result<()> {
    let (device, setup) = Device::wgpu_options().init_with_setup().context("cannot open a GPU")?;
    plan::listen();
    let adapter = setup.adapter.get_info();
    let shaders = if cfg!(feature = "vulkan") { "vulkan" } else { "wgpu" };
    println!("### burn-scan {} on {}\n", env!("CARGO_PKG_VERSION"), adapter.name);
    println!("- Adapter: {:?}, through {:?}", adapter.device_type, adapter.backend);
    println!("- Driver: {} {}", adapter.driver, adapter.driver_info);
    println!("- Cargo feature: `{shaders}`\n");
    println!(
        "| workload | shape | plan | ms | share of a copy | ratio to Burn | same bits as the CPU |"
    );
    println!("|---|---|---|--:|--:|--:|---|");

    let bench = Bench::new(Backend::Wgpu, device, 1, None)?;
    let buffer_elements = setup.device.limits().max_storage_buffer_binding_size as usize / 4;
    let elements = grow(MOST_ELEMENTS.min(1 << buffer_elements.ilog2()), COPY_MS, |elements| {
        bench.time(&bench.copy(&bench.random([1, elements, 1])))
    })?;
    let mut all_same = true;
    for (name, make) in WORKLOADS {
        let Some(case) = make(&bench, elements) else {
            println!("| {name} | the adapter lacks this dtype | | | | | |");
            continue;
        };
        let same = case.exact.then(|| has_the_cpus_bits(&case));
        all_same &= same != Some(false);
        let plan = plan::of(&bench.device, || (case.ours)(&case))?;
        let (ms, share) = share_of_a_copy(&bench, &case)?;
        let ratio = match case.burn {
            Some(_) => ratio_to_burn(&bench, elements, |size| make(&bench, size))?,
            None => "Burn has none".into(),
        };
        let same = same.map_or("not promised", |same| if same { "yes" } else { "**no**" });
        let (shape, ms) = (case.shape(), digits(ms, 3));
        println!("| {name} | {shape:?} | {plan} | {ms} | {share:.2} | {ratio} | {same} |");
    }
    ensure!(all_same, "a result differs from the CPU's");
    Ok(())
}

/// The first power of two for which `time` reaches `enough_ms`, or else `most`.
fn grow(most: usize, enough_ms: f64, time: impl Fn(usize) -> Result<f64>) -> Result<usize> {
    let mut elements = FEWEST_ELEMENTS;
    while elements < most && time(elements)? < enough_ms {
        elements *= 2;
    }
    Ok(elements)
}

/// By `==`, since the sign of a zero is not promised.
fn has_the_cpus_bits(case: &Case) -> bool {
    let [on_gpu, on_cpu] = [case, &case.on(&Device::flex())].map(|case| (case.ours)(case));
    on_gpu.into_data().iter::<f32>().eq(on_cpu.into_data().iter::<f32>())
}

/// Our milliseconds, and our bytes a second over those of a copy.
fn share_of_a_copy(bench: &Bench, case: &Case) -> Result<(f64, f64)> {
    let bytes = |x: &Tensor<3>| x.shape().num_elements() * x.dtype().size();
    let copied = case.largest_input();
    let sides = [side(KEPT, case, case.ours), Side::new("copy", || copied, duplicate)];
    let [ours, copy] = take_turns(bench, &sides)?;
    // The output has the first input's size.
    let moved = case.inputs.iter().map(bytes).sum::<usize>() + bytes(&case.inputs[0]);
    Ok((ours, moved as f64 / ours / (2. * bytes(copied) as f64 / copy)))
}

/// Both sides take the same shape, which is named if it is not the full one.
fn ratio_to_burn(
    bench: &Bench,
    elements: usize,
    make: impl Fn(usize) -> Option<Case>,
) -> Result<String> {
    let with_burn = |size: usize| {
        let case = make(size).context("a workload exists at every size")?;
        anyhow::Ok((case.burn.context("Burn has the operator")?, case))
    };
    let size = grow(elements, BURN_MS, |size| {
        let (burn, case) = with_burn(size)?;
        bench.time(&side("Burn", &case, burn))
    })?;
    let (burn, case) = with_burn(size)?;
    let [ours, burn] =
        take_turns(bench, &[side(KEPT, &case, case.ours), side("Burn", &case, burn)])?;
    let at = if size < elements { format!(" at {:?}", case.shape()) } else { String::new() };
    Ok(format!("{}×{at}", digits(burn / ours, 2)))
}

fn side<'a>(name: &'static str, case: &'a Case, operator: workloads::Operator) -> Side<'a> {
    Side::new(name, || (), move |()| operator(case))
}

fn take_turns(bench: &Bench, sides: &[Side; 2]) -> Result<[f64; 2]> {
    let figures = bench.compare(String::new(), sides, None)?.figures;
    Ok([figures[0].1, figures[1].1])
}

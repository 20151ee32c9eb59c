//! The report on this machine's GPU, printed as Markdown.

use anyhow::{Context, Result, ensure};
use burn::tensor::{Device, read_sync};
use report::{Bits, HEADINGS};

pub fn run() -> Result<()> {
    let (device, setup) = Device::wgpu_options().init_with_setup().context("cannot open a GPU")?;
    let adapter = setup.adapter.get_info();
    let shaders = if cfg!(feature = "vulkan") { "vulkan" } else { "wgpu" };
    println!("### burn-scan {} on {}\n", env!("CARGO_PKG_VERSION"), adapter.name);
    println!("- Adapter: {:?}, through {:?}", adapter.device_type, adapter.backend);
    println!("- Driver: {} {}", adapter.driver, adapter.driver_info);
    println!("- Cargo feature: `{shaders}`\n");
    println!("| {} |", HEADINGS.join(" | "));
    println!("|---|---|---|--:|--:|--:|---|");

    let mut differs = false;
    read_sync(report::run(
        &device,
        setup.device.limits().max_storage_buffer_binding_size,
        |row| {
            println!("| {} |", row.cells().join(" | "));
            differs |= row.figures.is_some_and(|figures| figures.bits == Bits::Different);
            Ok(())
        },
    ))?;
    ensure!(!differs, "a result differs from the CPU's");
    Ok(())
}

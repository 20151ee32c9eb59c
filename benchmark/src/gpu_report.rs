//! The report on this machine's GPU, printed as Markdown.

use anyhow::{Context, Result, ensure};
use burn::tensor::{Device, read_sync};
use report::{Row, WORKLOADS};

pub fn run() -> Result<()> {
    let (device, setup) = Device::wgpu_options().init_with_setup().context("cannot open a GPU")?;
    let adapter = setup.adapter.get_info();
    let facts = [
        ("Adapter", format!("{} ({:?}, {:?})", adapter.name, adapter.device_type, adapter.backend)),
        ("Driver", format!("{} {}", adapter.driver, adapter.driver_info)),
        ("Cargo feature", if cfg!(feature = "vulkan") { "vulkan" } else { "wgpu" }.into()),
    ];
    // The verdict comes first and needs every row, so until then the rows go to the standard error.
    let show_progress = |rows: &[Row]| {
        let cells = rows[rows.len() - 1].cells();
        eprintln!("{} of {}: {}", rows.len(), WORKLOADS.len(), cells.join(" | "));
        Ok(())
    };
    let buffer_bytes = setup.device.limits().max_storage_buffer_binding_size;
    let rows = read_sync(report::run(&device, buffer_bytes, show_progress))?;
    println!("{}", report::markdown(&facts, &rows));
    ensure!(
        !rows.iter().any(Row::is_wrong),
        "a workload failed, or its result differs from the CPU's"
    );
    Ok(())
}

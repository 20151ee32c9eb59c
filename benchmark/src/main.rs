//! Prints tables of times and ratios. docs/performance.md explains how to read them.

mod bench;
#[cfg(feature = "wgpu")]
mod gpu_report;
mod memory;
mod models;
mod peers;
mod sections;
mod table;
mod upstream;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use transformer::allocator::{KEEP_FREED_MEMORY, keep_freed_memory};
use transformer::device::Backend;

use bench::Bench;
use peers::Peers;
use sections::Section;

/// Times burn-scan beside Burn's own operators, a copy and other frameworks.
#[derive(Parser)]
struct Arguments {
    /// Print a short report on this machine's GPU. Needs `--features wgpu`
    #[arg(long, exclusive = true)]
    report: bool,
    #[arg(long, value_delimiter = ',', default_value = "flex,ndarray")]
    device: Vec<Backend>,
    /// [default: all of them]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Section>,
    /// Among the whole steps, run only those whose name contains this
    #[arg(long, default_value = "", hide_default_value = true)]
    model: String,
    /// Also time PyTorch, and NumPy, JAX and CuPy where installed, with this interpreter
    #[arg(long, value_name = "PYTHON")]
    peers: Option<PathBuf>,
    /// Also write the figures here, for chart.py
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Divide the workloads by this, for a small or emulated device
    #[arg(long, default_value = "1")]
    shrink: std::num::NonZeroUsize,
    /// Let glibc hand freed memory back to the system, on every side
    #[arg(long)]
    system_allocator: bool,
    /// Print one side of the section `install`, as JSON
    #[arg(long, hide = true)]
    installed: Option<bool>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.system_allocator {
        keep_freed_memory();
    }
    if arguments.report {
        #[cfg(feature = "wgpu")]
        return gpu_report::run();
        #[cfg(not(feature = "wgpu"))]
        anyhow::bail!("this build has no wgpu: give cargo `--features wgpu`");
    }
    if let Some(installed) = arguments.installed {
        installed.then(burn_scan::install).transpose()?;
        let backend = arguments.device[0];
        let bench = Bench::new(backend, backend.device()?, arguments.shrink.get(), None)?;
        return Ok(serde_json::to_writer(
            std::io::stdout(),
            &sections::install::time_here(&bench)?,
        )?);
    }
    let create = |path: &PathBuf| {
        std::fs::File::create(path).with_context(|| format!("cannot write {path:?}"))
    };
    let devices =
        arguments.device.iter().map(|backend| backend.device()).collect::<Result<Vec<_>>>()?;
    let json = arguments.json.as_ref().map(create).transpose()?;
    let sections =
        if arguments.only.is_empty() { Section::value_variants() } else { &arguments.only };
    let mut tables = Vec::new();
    for (&backend, device) in arguments.device.iter().zip(devices) {
        let variables = if arguments.system_allocator { &[][..] } else { &KEEP_FREED_MEMORY };
        let start = |python: &PathBuf| Peers::start(python, backend == Backend::Wgpu, variables);
        let peers = arguments.peers.as_ref().map(start).transpose()?;
        let mut bench = Bench::new(backend, device, arguments.shrink.get(), peers)?;
        bench.model.clone_from(&arguments.model);
        for section in sections {
            let table = section.run(&bench)?;
            if !table.rows.is_empty() {
                println!("{table}");
                tables.push(table);
            }
        }
    }
    json.map(|file| serde_json::to_writer_pretty(file, &tables)).transpose()?;
    Ok(())
}

//! The workloads. Each is `[outer, len, inner]`, taken along dim 1.

mod attention;
mod cliffs;
mod edges;
mod family;
mod heads;
pub mod indices;
pub mod install;
mod load;
mod losses;
mod paths;
mod reductions;
mod scans;
mod searches;
mod selects;
mod sequences;
mod sorts;
mod steps;
mod sweep;
mod training;

use anyhow::Result;

use crate::bench::Bench;
use crate::table::Table;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Section {
    /// Whole training steps of five models
    Steps,
    /// `cross_entropy`
    Losses,
    /// `linear_cross_entropy` and `gather_log_softmax`
    Heads,
    /// `gather_reduce` and `unbind`
    Edges,
    /// `cumsum` on each shape
    Scans,
    /// Options, layouts and dtypes beside the plain case
    Variants,
    /// One lane of each length
    Lengths,
    /// Each path of the CPU's planners beside the one that they choose
    Paths,
    /// Awkward shapes beside Burn or an easier neighbour, on the CPU
    Cliffs,
    /// The worst of a few hundred seeded calls beside Burn's, on the CPU
    Sweep,
    /// `index_select`, `take` and `gather`
    Selects,
    /// `index_reduce` and `scatter_reduce`
    Reductions,
    /// `searchsorted`
    Searches,
    /// `topk` and `sort`
    Sorts,
    /// The other scans
    Family,
    /// `selective_scan`, `associative_scan` and a decoding step
    Sequences,
    /// `linear_attention` and `causal_conv1d`
    Attention,
    /// Forward and backward through a layer
    Training,
    /// Burn's own operators with and without `install`, on a GPU
    Install,
    /// All threads beside one, on a machine that has other work
    Load,
    /// Memory taken during one call
    Memory,
}

impl Section {
    pub fn run(self, bench: &Bench) -> Result<Table> {
        let rows = match self {
            Self::Steps => steps::run(bench, steps::Figure::Time)?,
            Self::Losses => losses::run(bench)?,
            Self::Heads => heads::run(bench)?,
            Self::Edges => edges::run(bench)?,
            Self::Scans => scans::shapes(bench)?,
            Self::Variants => scans::variants(bench)?,
            Self::Lengths => scans::lengths(bench)?,
            Self::Paths | Self::Cliffs | Self::Sweep if bench.is_gpu() => Vec::new(),
            Self::Paths => paths::run(bench)?,
            Self::Cliffs => cliffs::run(bench)?,
            Self::Sweep => sweep::run(bench)?,
            Self::Selects => selects::run(bench)?,
            Self::Reductions => reductions::run(bench)?,
            Self::Searches => searches::run(bench)?,
            Self::Sorts => sorts::run(bench)?,
            Self::Family => family::run(bench)?,
            Self::Sequences => sequences::run(bench)?,
            Self::Attention => attention::run(bench)?,
            Self::Training => training::run(bench)?,
            Self::Install if bench.is_gpu() => install::run(bench)?,
            Self::Install => Vec::new(),
            Self::Load => load::run(bench)?,
            Self::Memory => scans::memory(bench)
                .chain(selects::memory(bench))
                .chain(reductions::memory(bench))
                .chain(searches::memory(bench))
                .chain(sorts::memory(bench))
                .chain(sequences::memory(bench)?.into_iter().map(Ok))
                .chain(attention::memory(bench)?.into_iter().map(Ok))
                .chain(losses::memory(bench))
                .chain(heads::memory(bench))
                .chain(edges::memory(bench))
                .chain(steps::run(bench, steps::Figure::Memory)?.into_iter().map(Ok))
                .collect::<Result<_>>()?,
        };
        let unit = if let Self::Memory = self { "KiB" } else { "ms" };
        Ok(Table { device: bench.backend.name(), section: format!("{self:?}"), unit, rows })
    }
}

//! The building blocks of the kernels. They use neither of the other two folders.

mod ancestors;
mod config;
mod cube_scan;
mod leaf;
mod operands;
mod operator;
mod position;
mod prefixes;
mod replay;
pub(crate) mod span_totals;
mod stage;
mod tile_scan;
mod tile_state;
mod traced;

pub(crate) use ancestors::Ancestors;
pub(crate) use config::{Bindings, KernelConfig, Tiling};
pub(crate) use cube_scan::CubeScan;
pub(crate) use operands::{Inputs, InputsLaunch, Outputs, OutputsLaunch};
pub(crate) use operator::{ScanOp, State, combine, set_up};
pub(crate) use position::{ScanShape, ScanShapeLaunch, UnitPosition};
pub(crate) use prefixes::{append, carry, snapshot};
pub(crate) use tile_scan::TileScan;
pub(crate) use tile_state::{ABSENT, TileState, TileStateLaunch};

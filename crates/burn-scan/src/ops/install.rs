//! Puts this crate's kernels under Burn's own operators.

use std::{error::Error, fmt};

/// Why [`install`] could not take effect. The program can go on with Burn's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstallError {
    /// A GPU feature of this crate is on, but its `fusion` feature is off.
    FusionIsOff,
    /// A tensor operation has already run on a GPU.
    TooLate,
}

impl fmt::Display for InstallError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::FusionIsOff => "burn_scan::install needs burn-scan's cargo feature `fusion`",
            Self::TooLate => {
                "burn_scan::install must come before the first tensor operation on a GPU: call it first in `main`"
            }
        })
    }
}

impl Error for InstallError {}

/// Has Burn's own operators run this crate's kernels on a GPU, in every crate of the program.
///
/// Those are `cumsum`, `cumprod`, `cummax`, `cummin`, and the adding `select_assign` and `scatter`,
/// and so the backward passes of `select`, `gather` and `Embedding`. It needs the cargo feature
/// `fusion`, which turns Burn's Fusion on. It has no effect on flex or ndarray, and with no GPU
/// feature it does nothing. A second call is fine.
///
/// These stay with Burn:
///
/// - a call that this crate [would refuse](crate#panics);
/// - a `scatter` whose dtype the device adds atomically, or that has so many lanes that Burn's
///   loop over each fills the device.
///
/// The others then give what [`cumsum`](crate::cumsum), [`index_add`](crate::index_add) and their
/// relatives give. That can differ from Burn's result in the last bits, in a product whose parts
/// overflow, and for an index that is negative or out of range, which follows
/// [the index rule](crate#indices).
///
/// # Errors
///
/// If a GPU feature is on without `fusion`, or a tensor operation has already run on a GPU.
///
/// # Example
///
/// ```no_run
/// fn main() -> Result<(), burn_scan::InstallError> {
///     burn_scan::install()?;
///     // The rest of the program stays as it is.
///     Ok(())
/// }
/// ```
pub fn install() -> Result<(), InstallError> {
    cfg_select! {
        not(feature = "_gpu") => Ok(()),
        not(feature = "fusion") => Err(InstallError::FusionIsOff),
        _ => crate::backends::install::register().then_some(()).ok_or(InstallError::TooLate),
    }
}

//! Puts this crate's kernels under Burn's own operators.

use std::{error::Error, fmt};

/// Why [`install`] could not take effect. The program can go on with Burn's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstallError {
    /// A GPU feature of this crate is on, but its `fusion` feature is off.
    FusionIsOff,
    /// Burn has a GPU backend, but this crate has none.
    BackendIsOff {
        /// The cargo feature of this crate that is missing.
        feature: &'static str,
    },
    /// A tensor operation has already run on a GPU.
    TooLate,
}

impl fmt::Display for InstallError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FusionIsOff => {
                write!(formatter, "burn_scan::install needs burn-scan's cargo feature `fusion`")
            }
            Self::BackendIsOff { feature } => write!(
                formatter,
                "`{feature}` is on in Burn, so burn_scan::install needs burn-scan's cargo features `{feature}` and `fusion`"
            ),
            Self::TooLate => write!(
                formatter,
                "burn_scan::install must come before the first tensor operation on a GPU: call it first in `main`"
            ),
        }
    }
}

impl Error for InstallError {}

/// Has Burn's own operators run this crate's kernels on a GPU, in every crate of the program.
///
/// Those are `cumsum`, `cumprod`, `cummax`, `cummin`, `topk`, and the adding `select_assign`, `scatter` and
/// `scatter_nd`, and so the backward passes of `select`, `gather`, `gather_nd` and `Embedding`. Burn's own
/// `scatter_nd` loses some of the values that are added to one element, and ours does not.
///
/// It needs two of this crate's cargo features: `fusion`, and that of your GPU backend, such as `wgpu`. It has
/// no effect on flex or ndarray, and in a program with no GPU backend it does nothing. A second call is fine.
///
/// These stay with Burn:
///
/// - a call that this crate [would refuse](crate#panics);
/// - a `scatter` whose dtype the device adds atomically, or that has so many lanes that Burn's
///   loop over each fills the device.
///
/// Results stay as they were, but for the rounding of sums, which take [our order](crate::cumsum) and
/// accumulate halves in f32. A float `cumprod` keeps its bits. A `topk` is right on `-inf` and NaN, where
/// Burn's own is not.
///
/// A call that is taken over drops a write at an index that is negative or out of range. Burn checks no index in
/// the others: an f32 `scatter` may then write to the next lane, and a `select` may read outside its tensor.
///
/// # Errors
///
/// If Burn has a GPU backend and one of those features is off, or if a tensor operation has already
/// run on a GPU.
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
        not(feature = "_gpu") => gpu_feature_of_burn().map_or(Ok(()), |feature| Err(InstallError::BackendIsOff { feature })),
        not(feature = "fusion") => Err(InstallError::FusionIsOff),
        _ => crate::backends::install::register().then_some(()).ok_or(InstallError::TooLate),
    }
}

/// The first GPU backend that is on in Burn, which no `cfg` of this crate can tell.
///
/// `Device` has a constructor for each backend that is on. Where it lacks one, the same call falls back
/// to the trait's function, which returns nothing. Neither is ever run.
#[cfg(any(test, not(feature = "_gpu")))]
fn gpu_feature_of_burn() -> Option<&'static str> {
    use burn_core::tensor::{Device, DeviceIndex, DeviceKind};

    #[allow(dead_code, reason = "depends on Burn's features")]
    trait Absent {
        fn wgpu(_: DeviceKind) {}
        fn cuda(_: DeviceIndex) {}
        fn rocm(_: DeviceIndex) {}
    }
    impl Absent for Device {}

    fn gives_device<T>(_open: fn() -> T) -> bool {
        size_of::<T>() > 0
    }
    let features = [
        ("wgpu", gives_device(|| Device::wgpu(DeviceKind::DefaultDevice))),
        ("cuda", gives_device(|| Device::cuda(DeviceIndex::Default))),
        ("rocm", gives_device(|| Device::rocm(DeviceIndex::Default))),
    ];
    features.into_iter().find(|feature| feature.1).map(|feature| feature.0)
}

#[cfg(feature = "wgpu")]
#[test]
#[ignore = "needs a GPU"]
fn a_gpu_backend_of_burn_is_noticed() {
    assert_eq!(gpu_feature_of_burn(), Some("wgpu"));
}

//! The `--device` argument.

use anyhow::Result;
use burn::tensor::Device;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Backend {
    Flex,
    /// Needs `--features ndarray`
    Ndarray,
    /// Needs `--features wgpu`
    Wgpu,
}

impl Backend {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn device(self) -> Result<Device> {
        match self {
            Self::Flex => Ok(Device::flex()),
            #[cfg(feature = "ndarray")]
            #[expect(deprecated, reason = "Burn has deprecated this backend")]
            Self::Ndarray => Ok(Device::ndarray()),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Ok(Device::wgpu(burn::tensor::DeviceKind::DefaultDevice)),
            #[cfg(not(all(feature = "ndarray", feature = "wgpu")))]
            _ => anyhow::bail!("this build has no {0}: give cargo `--features {0}`", self.name()),
        }
    }
}

//! How the calls meet processes, threads, memory, servers and Burn.

#[cfg(feature = "gpu")]
mod install;
#[cfg(feature = "gpu-no-fusion")]
mod launches;
mod memory;
mod process;
mod refusals;
#[cfg(feature = "mesa-opengl")]
mod rejected_shaders;
mod remote;
pub mod threads;
mod training;

//! Tests of the public API, in one binary because each one links all of Burn.
#![cfg(test)]

#[macro_use]
mod support;

mod associative;
mod attention;
mod bad_offsets;
mod capture;
mod carried_states;
mod closed_gates;
mod convolution;
mod cross_entropy;
mod empty_tensors;
mod family;
mod field_cases;
mod gpu_scale;
mod gradient_precision;
mod gradients;
mod index_order;
mod index_rule;
mod indexing;
#[cfg(feature = "gpu")]
mod install;
#[cfg(feature = "gpu-no-fusion")]
mod launches;
mod layers;
mod memory;
mod peers;
mod process;
mod products;
mod promises;
mod properties;
mod reductions;
mod refusals;
#[cfg(feature = "mesa-opengl")]
mod rejected_shaders;
mod remote;
mod search;
mod selective;
mod semantics;
mod slow_gates;
mod sort;
mod special_values;
mod summation_order;
mod threads;
mod training;

/// Stands for the modules that need CubeCL, so that they are reported as ignored where they are not built.
#[cfg(not(feature = "gpu-no-fusion"))]
#[test]
#[ignore = "needs a GPU"]
fn install_and_launches() {
    panic!("{}", support::devices::NOT_BUILT);
}

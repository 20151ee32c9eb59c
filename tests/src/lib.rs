//! Tests of the public API, in one binary because each one links all of Burn.
#![cfg(test)]

#[macro_use]
mod support;

mod calls;
mod field_cases;
mod index;
mod layers;
mod loss;
mod peers;
mod properties;
mod runtime;
mod scan;
mod sequence;
mod sort;

/// Stands for the modules that need CubeCL, so that they are reported as ignored where they are not built.
#[cfg(not(feature = "gpu-no-fusion"))]
#[test]
#[ignore = "needs a GPU"]
fn install_and_launches() {
    panic!("{}", support::devices::NOT_BUILT);
}

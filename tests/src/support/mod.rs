//! What the tests share.

pub mod attention;
pub mod devices;
pub mod gradient_check;
mod gradient_loops;
pub mod heap;
pub mod host;
pub mod operators;
pub mod options;
pub mod own_process;
pub mod reference;
pub mod sequences;
pub mod server;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use burn::tensor::{Bool, DType, Device, Int, Tensor, TensorData, s};
pub use burn_scan::*;
pub use host::{Host, Random, assert_close, assert_values, values};
pub use macro_rules_attribute::apply;
pub use operators::Op;
pub use options::Options;
pub use own_process::in_own_process;

pub const INF: f64 = f64::INFINITY;
pub const NAN: f64 = f64::NAN;
/// What a GPU poisons an I32 and a U32 with.
pub const I32_MARKER: f64 = -1_640_531_527.;
pub const U32_MARKER: f64 = 2_654_435_769.;

/// Makes a function of a device one test for each backend that is listed. A test on wgpu is ignored, and so runs only
/// when the GPU's tests are asked for.
macro_rules! on {
    ([$($(#[$marks:meta])* $backend:ident),+] $(#[$docs:meta])* fn $name:ident $($rest:tt)+) => {
        $(#[$docs])*
        fn $name $($rest)+

        mod $name {
            $(#[test]
            $(#[$marks])*
            fn $backend() {
                super::$name(&$crate::support::devices::$backend());
            })+
        }
    };
}

macro_rules! on_every_backend {
    ($($function:tt)+) => { on!([flex, ndarray, #[ignore = "needs a GPU"] wgpu] $($function)+); };
}

macro_rules! on_flex_and_wgpu {
    ($($function:tt)+) => { on!([flex, #[ignore = "needs a GPU"] wgpu] $($function)+); };
}

macro_rules! on_ndarray_and_wgpu {
    ($($function:tt)+) => { on!([ndarray, #[ignore = "needs a GPU"] wgpu] $($function)+); };
}

macro_rules! on_the_cpu {
    ($($function:tt)+) => { on!([flex, ndarray] $($function)+); };
}

/// Asserts that `work` itself panics, with no wait for the device, and says each of `words`.
#[track_caller]
pub fn assert_refused<T>(words: &[&str], work: impl FnOnce() -> T) {
    let Err(payload) = catch_unwind(AssertUnwindSafe(work)) else {
        panic!("no panic about {words:?}");
    };
    let message = payload.downcast::<String>().expect("a formatted message");
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}

/// The options under which the references' negative indices count from the end.
pub fn wrapping(dim: usize) -> Indexing {
    Indexing::along(dim).wrap_negative(true)
}

pub fn floats<const D: usize>(data: impl Into<TensorData>, device: &Device) -> Tensor<D> {
    Tensor::from_data(data, (device, DType::F32))
}

pub fn ints<const D: usize>(data: impl Into<TensorData>, device: &Device) -> Tensor<D, Int> {
    Tensor::from_data(data, (device, DType::I32))
}

/// The gradient of the sum of `function`'s outputs.
pub fn gradient_of_sum<const D: usize, const R: usize>(
    x: Tensor<D>,
    function: impl FnOnce(Tensor<D>) -> Tensor<R>,
) -> Tensor<D> {
    let x = Tensor::from_data(x.to_data(), (&x.device().autodiff(), x.dtype())).require_grad();
    let gradients = function(x.clone()).sum().backward();
    x.grad(&gradients).expect("a gradient")
}

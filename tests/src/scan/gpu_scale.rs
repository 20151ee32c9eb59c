//! Checks at the scale of the GPU.

use crate::support::devices::{flex, wgpu};
use crate::support::*;

#[cfg(feature = "real-gpu")]
#[test]
#[ignore = "too slow without a real GPU, whose scheduling a race also needs"]
fn a_thousand_repeats_give_one_result() {
    use crate::support::sequences::{Model, on};

    let (device, mut random) = (wgpu(), Random::new(28));
    let x = random.signed([1 << 24]).floats(&device);
    let added = random.signed([1 << 16, 64]).floats(&device);
    let skewed = random.between([1 << 16], 0., 10.).map(f64::exp).on::<Int>(&device, DType::I32);
    let model = Model::Selective { states: 16, groups: 1 };
    let inputs = on(
        &model.inputs([2, 2048, 256], &Options::along(1), &mut random),
        &device.clone().autodiff(),
    );
    let inputs = Vec::from_iter(inputs.into_iter().map(Tensor::require_grad));
    let run = || {
        let gradients = model.apply(&inputs, Scan::along(1)).0.square().sum().backward();
        let gradient =
            |input: &Tensor<3>| input.grad(&gradients).expect("a gradient").flatten(0, 2);
        let table =
            index_add(Tensor::zeros([1 << 15, 64], &device), 0, skewed.clone(), added.clone());
        let results = [cumsum(x.clone(), 0), table.flatten(0, 1)];
        Tensor::cat(results.into_iter().chain(inputs.iter().map(gradient)).collect(), 0)
    };
    let first = run();
    for repeat in 0..1000 {
        assert!(run().equal(first.clone()).all().into_scalar::<bool>(), "repeat {repeat} differs");
    }
}

/// From this size a GPU scans a few long lanes by look-back.
#[test]
#[ignore = "needs a GPU"]
fn sums_of_64_mib_equal_those_of_the_cpu() {
    let (device, elements) = (wgpu(), 1 << 24);
    let noise = Random::new(24).signed([1, 4099]).floats(&flex());
    let x = noise.repeat_dim(1, elements / 4096).slice(s![.., ..elements + 8]).into_data();
    for (inner, scan) in [(1, Scan::along(0)), (8, Scan::along(0).reverse(true).exclusive(true))] {
        let [on_cpu, on_gpu] = [&flex(), &device].map(|device| {
            let x = Tensor::<2>::from_data(x.clone(), device).reshape([-1, inner]);
            cumsum(x, scan.clone()).into_data()
        });
        assert!(on_cpu.iter::<f32>().eq(on_gpu.iter::<f32>()), "{inner} columns");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn scans_reach_the_buffer_limit() {
    let device = wgpu();
    let one = Tensor::<2, Int>::ones([1, 1], &device);
    let refusal = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        cumsum(one.clone().expand([1 << 24, 1 << 24]), 1)
    }));
    let message =
        refusal.expect_err("no device holds that").downcast::<String>().expect("a message");
    let limit: usize = message
        .rsplit(' ')
        .next()
        .and_then(|word| word.parse().ok())
        .expect("it ends with the limit");
    let elements = (limit / 4).min(i32::MAX as usize);
    // The second shape takes more cubes than one axis of a launch holds.
    for len in [elements, 257] {
        let sums = cumsum(one.clone().expand([elements / len, len]), 1);
        let far_end = sums.slice(s![-1, -200..]);
        assert_values(far_end, &Vec::from_iter((len - 199..=len).map(|count| count as f64)));
    }
}

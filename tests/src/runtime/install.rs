//! `install`, under programs that are written in Burn alone. Each test has a process of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use burn::module::{Module, ModuleVisitor, Param};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Embedding, EmbeddingConfig, LayerNormConfig, Linear, LinearConfig};
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::Gradients;
use burn::tensor::IndexingUpdateOp::Add;
use burn::tensor::activation::{gelu, sigmoid, softmax};
use cubecl::dry_run::DryRun;
use cubecl::features::AtomicUsage;
use cubecl::ir::{ElemType, FloatKind, Type};
use cubecl::logging::{LaunchObservation, LaunchObserver};
use log::{LevelFilter, Log, Metadata, Record};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::devices::{flex, supported, wgpu};
use crate::support::own_process::printed_in_own_process;
use crate::support::*;

/// How often each message or kernel has occurred.
#[derive(Default)]
struct Counts(Mutex<BTreeMap<String, usize>>);

impl Counts {
    fn add(&self, name: String) {
        *self.0.lock().expect("not poisoned").entry(name).or_default() += 1;
    }

    fn take(&self) -> BTreeMap<String, usize> {
        wgpu().sync().expect("a working device");
        std::mem::take(&mut self.0.lock().expect("not poisoned"))
    }

    #[track_caller]
    fn assert_taken_over(&self, expected: &[(&str, usize)]) {
        let expected = expected.iter().map(|&(name, count)| (format!("took over {name}"), count));
        assert_eq!(self.take(), expected.collect());
    }
}

impl Log for Counts {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target() == "burn_scan::install"
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            self.add(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

impl LaunchObserver for Counts {
    fn launched(&self, kernel: &'static str) {
        self.add(kernel.into());
    }
}

fn installed(body: impl FnOnce(&Device, &Counts)) {
    in_own_process(&[], || {
        let messages: &Counts = Box::leak(Box::default());
        log::set_logger(messages).expect("the only logger");
        log::set_max_level(LevelFilter::Debug);
        install().expect("first");
        body(&wgpu(), messages);
        assert_eq!(install(), Ok(()));
    });
}

fn has_float_atomics() -> bool {
    let client = cubecl::Device::default().client();
    let atomic = Type::atomic(ElemType::Float(FloatKind::F32));
    client.properties().atomic_type_usage(atomic).contains(AtomicUsage::Add)
}

#[derive(Module, Debug)]
struct Model {
    embedding: Embedding,
    output: Linear,
}

impl Model {
    const CLASSES: usize = 11;

    fn new(device: &Device) -> Self {
        flex().seed(0);
        let model = Self {
            embedding: EmbeddingConfig::new(Self::CLASSES, 8).init(&flex().autodiff()),
            output: LinearConfig::new(8, Self::CLASSES).init(&flex().autodiff()),
        };
        // Parameters are drawn when they are first used, on the device that they are then on.
        drop(model.loss(&flex().autodiff()));
        model.fork(device)
    }

    fn loss(&self, device: &Device) -> Tensor<1> {
        let ids = Random::new(70)
            .integers([2, 24], 0..Self::CLASSES as i64)
            .on::<Int>(device, DType::I32);
        let x = self.embedding.forward(ids.clone());
        let pooled = (sigmoid(x.clone()) * x.clone()).cumsum(1) * 0.25 + x.cummax(1);
        let logits = self.output.forward(pooled).flatten(0, 1);
        CrossEntropyLossConfig::new().init(device).forward(logits, ids.flatten(0, 1))
    }

    fn gradients(&self, gradients: &Gradients) -> Vec<f64> {
        struct Collect<'a>(&'a Gradients, Vec<f64>);
        impl ModuleVisitor for Collect<'_> {
            fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
                self.1.extend(values(param.val().grad(self.0).expect("a gradient")));
            }
        }
        let mut collect = Collect(gradients, Vec::new());
        self.visit(&mut collect);
        collect.1
    }

    /// Every gradient of each step.
    fn train(device: Device, steps: usize, mut after_step: impl FnMut()) -> Vec<f64> {
        let device = device.autodiff();
        let (mut model, mut optimizer) = (Self::new(&device), SgdConfig::new().init());
        let mut all = Vec::new();
        for _ in 0..steps {
            let gradients = model.loss(&device).backward();
            all.extend(model.gradients(&gradients));
            model =
                optimizer.step(0.1, model.clone(), GradientsParams::from_grads(gradients, &model));
            after_step();
        }
        all
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_model_trains_on_our_kernels_with_the_cpus_gradients() {
    installed(|device, messages| {
        // The rule of `cummax` makes an `arange` with `cumsum`, scans twice, and scatters. So does
        // the loss's rule scatter.
        let mut each_step = vec![("cumsum", 3), ("cummax", 3), ("select_assign", 1)];
        each_step.extend((!has_float_atomics()).then_some(("scatter", 2)));
        let got = Model::train(device.clone(), 3, || messages.assert_taken_over(&each_step));
        assert_close(&got, &Model::train(flex(), 3, || ()), 1e-5, &"");
    });
}

#[test]
#[ignore = "needs a GPU"]
fn each_operator_gives_this_crates_bits_and_leaves_held_inputs_alone() {
    installed(|device, messages| {
        let mut random = Random::new(71);
        let (host, indices) = (random.signed([2, 300]), random.integers([2, 300], 0..3));
        let (x, each) = (host.floats(device), indices.on::<Int>(device, DType::I32));
        let list = each.clone().slice(s![0, ..]).flatten::<1>(0, 1);
        assert_values(x.clone().cumsum(1), &values(cumsum(x.clone(), 1)));
        assert_values(x.clone().cumprod(0), &values(cumprod(x.clone(), 0)));
        assert_values(x.clone().cummax(1), &values(cummax(x.clone(), 1)));
        assert_values(each.clone().cummin(1), &values(cummin(each.clone(), 1)));
        assert_values(
            x.clone().select_assign(1, list.clone(), x.clone(), Add),
            &values(index_add(x.clone(), 1, list, x.clone())),
        );
        let names = ["cumsum", "cumprod", "cummax", "cummin", "select_assign"];
        messages.assert_taken_over(&names.map(|name| (name, 1)));
        // wgpu adds neither of these atomically.
        for dtype in supported(device, &[DType::F16, DType::F64]) {
            let x = x.clone().cast(dtype);
            let expected = values(scatter_add(x.clone(), 1, each.clone(), x.clone()));
            assert_values(x.clone().scatter(1, each.clone(), x, Add), &expected);
            messages.assert_taken_over(&[("scatter", 1)]);
        }
        assert_values(x, &host.values);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_call_is_found_wherever_it_lies_in_the_queue() {
    installed(|device, messages| {
        // Later turns take cached plans, at other sizes.
        for len in [4, 4, 7] {
            let program = |device: &Device| {
                let [x, other] =
                    [[2, len], [3, 1]].map(|shape| Random::new(72).signed(shape).floats(device));
                // An unrelated operation keeps the queue open until the read.
                let pending = other.exp();
                let y = ((x * 2. + 1.).cumsum(1).cumsum(0).sin() * 3.).sum_dim(0).cumsum(1);
                [values(y), values(pending)].concat()
            };
            assert_close(&program(device), &program(&flex()), 1e-4, &len);
            messages.assert_taken_over(&[("cumsum", 3)]);
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn what_ran_before_still_runs() {
    installed(|device, messages| {
        // One tensor in every role, at its last use.
        let ids = ints::<1>([1, 1, 0], device);
        assert_values(ids.clone().select_assign(0, ids.clone(), ids, Add), &[1., 3., 0.]);
        assert_values(Tensor::<2>::ones([2, 0], device).cumsum(0), &[]);
        messages.assert_taken_over(&[("select_assign", 1), ("cumsum", 1)]);
        for dtype in supported(device, &[DType::Flex32]) {
            assert_values(floats::<1>([1., 2.], device).cast(dtype).cumsum(0), &[1., 3.]);
            messages.assert_taken_over(&[("cumsum", 1)]);
        }

        // Burn lets the values be larger than the table on the other dims, and we do not.
        let wide = floats::<2>([[1., 2., 3.]], device);
        assert_values(
            Tensor::<2>::zeros([1, 2], device).select_assign(0, ints([0], device), wide, Add),
            &[1., 2.],
        );
        let causes = Vec::from_iter(messages.take().into_keys());
        assert!(
            matches!(&causes[..], [cause] if cause.starts_with("left select_assign to Burn: `values` has shape")),
            "{causes:?}"
        );
    });
}

/// A seeded graph of common layers, with scans and lookups among them, forward and backward.
fn random_step(seed: u64, device: &Device) {
    let embedding = EmbeddingConfig::new(11, 8).init(device);
    let (linear, norm) =
        (LinearConfig::new(8, 8).init(device), LayerNormConfig::new(8).init(device));
    let (mut random, ids) = (StdRng::seed_from_u64(seed), Tensor::<2, Int>::zeros([2, 24], device));
    let mut layers = vec![embedding.forward(ids.clone())];
    for last in 0..8 {
        let [x, earlier] = [last, random.random_range(0..=last)].map(|layer| layers[layer].clone());
        layers.push(match random.random_range(0..8) {
            0 => norm.forward(x),
            1 => linear.forward(x) + earlier,
            2 => sigmoid(earlier) * x,
            3 => gelu(x),
            4 => softmax(x, 2),
            5 => x.cumsum(1),
            6 => (earlier * 0.5).cumsum(1) + x,
            _ => x + embedding.forward(Tensor::arange(0..24, device).clamp_max(10).unsqueeze()),
        });
    }
    let logits = layers.into_iter().next_back().expect("layers").flatten(0, 1);
    let loss = CrossEntropyLossConfig::new().init(device).forward(logits, ids.flatten(0, 1));
    values(embedding.weight.grad(&loss.backward()).expect("a gradient"));
}

#[test]
#[ignore = "needs a GPU"]
fn no_call_is_missed_and_the_other_operations_still_fuse() {
    const GRAPHS: u64 = 10;
    let count_launches = || {
        if std::env::var_os("INSTALL").is_some() {
            install().expect("first");
        }
        let kernels = Arc::new(Counts::default());
        let _counted_but_not_run = (LaunchObservation::new(kernels.clone()), DryRun::new());
        // The second step of each graph takes cached plans.
        for seed in (0..GRAPHS).flat_map(|seed| [seed; 2]) {
            random_step(seed, &wgpu().autodiff());
            let (mut replaceable, mut others) = (0, 0);
            for (kernel, count) in kernels.take() {
                if kernel.contains("CumulativeKernel") || kernel.contains("SelectAssignKernel") {
                    replaceable += count;
                } else if !kernel.contains("burn_scan") && !kernel.contains("Scatter") {
                    others += count;
                }
            }
            println!("launches {replaceable} {others}");
        }
    };
    let launches = |variables: &[(&str, &str)]| {
        let printed = printed_in_own_process(variables, count_launches)?;
        let pairs =
            printed.lines().filter_map(|line| line.strip_prefix("launches ")?.split_once(' '));
        Some(Vec::from_iter(
            pairs
                .map(|pair| [pair.0, pair.1].map(|count| count.parse::<usize>().expect("a count"))),
        ))
    };
    let Some(before) = launches(&[]) else { return };
    let after = launches(&[("INSTALL", "1")]).expect("the parent");
    assert_eq!([before.len(), after.len()], [2 * GRAPHS as usize; 2]);
    let others = |steps: &[[usize; 2]]| steps.iter().map(|step| step[1]).sum::<usize>();
    assert!(others(&after) <= others(&before), "{before:?}, {after:?}");
    // Fusion's groups are greedy, so another place to start can cost one graph a launch.
    for (before, after) in before.iter().zip(after) {
        assert!(
            before[0] > 0 && after[0] == 0 && after[1] <= before[1] + 1,
            "{before:?}, {after:?}"
        );
    }
}

/// Seeded scans and writes in Burn's own operators, with their gradients. Some products overflow or
/// underflow. Prints each result, and whether it may differ by rounding.
fn print_results(device: &Device) {
    let print = |kind: &str, x: Tensor<2>| println!("result {kind} {:?}", values(x));
    for seed in 0..6 {
        let mut random = Random::new(seed);
        let table = random.integers([5, 3], -4..4).floats(device);
        // Burn checks no index, so a bad one could fault a real GPU.
        let ids = random.integers([[4, 40][seed as usize % 2]], 0..5).on::<Int>(device, DType::I32);
        let added = random.integers([ids.dims()[0], 3], -4..4).floats(device);
        print("exact", table.clone().select_assign(0, ids.clone(), added, Add));
        print(
            "exact",
            gradient_of_sum(table, |table| burn::tensor::module::embedding(table, ids.unsqueeze())),
        );

        let factors = random
            .between([3, 70], -1., 1.)
            .map(|x| 10_f64.powf(x * 3. * (seed + 1) as f64))
            .floats(device);
        print("exact", factors.clone().cumprod(1));
        print("exact", factors.clone().transpose().cumprod(0).cummin(0).cummax(1));
        for dtype in supported(device, &[DType::F16]) {
            print("exact", factors.clone().powf_scalar(0.1).cast(dtype).cumprod(1));
        }
        print("rounded", factors.clone().cumsum(1));
        print("rounded", gradient_of_sum(factors.powf_scalar(0.1), |x| x.cumprod(1).cumsum(0)));
    }
    let factors =
        Host { shape: [1, 40], values: [&[100.; 16][..], &[0.001; 16], &[100.; 8]].concat() };
    print("exact", factors.floats(device).cumprod(1));
    // More steps than one launch takes.
    print("exact", Random::new(7).between([1, 16_400], 0.99, 1.01).floats(device).cumprod(1));
}

#[test]
#[ignore = "needs a GPU"]
fn results_are_the_same_with_and_without_it() {
    let results = |variables: &[(&str, &str)]| {
        let printed = printed_in_own_process(variables, || {
            if std::env::var_os("INSTALL").is_some() {
                install().expect("first");
            }
            print_results(&wgpu());
        })?;
        let parse = |line: &str| {
            let (kind, list) = line.strip_prefix("result ")?.split_once(' ')?;
            let numbers = list
                .trim_matches(['[', ']'])
                .split(", ")
                .map(|number| number.parse().expect("a number"));
            Some((if kind == "exact" { 0. } else { 1e-5 }, numbers.collect::<Vec<f64>>()))
        };
        Some(Vec::from_iter(printed.lines().filter_map(parse)))
    };
    let Some(without) = results(&[]) else { return };
    let with = results(&[("INSTALL", "1")]).expect("the parent");
    assert!(with.len() == without.len() && with.len() >= 38);
    let has = |special: f64| {
        without.iter().any(|(_, result)| result.len() == 210 && result.contains(&special))
    };
    assert!(has(INF) && has(0.), "no product leaves the range");
    for (number, ((tolerance, got), (_, expected))) in with.iter().zip(&without).enumerate() {
        assert_close(got, expected, *tolerance, &number);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_write_at_a_bad_index_is_dropped_if_it_is_taken_over() {
    installed(|device, messages| {
        let (table, added) = (Tensor::<2>::zeros([2, 3], device), Tensor::ones([2, 3], device));
        assert_values(
            table.select_assign(1, ints([0, -1, 3], device), added, Add),
            &[1., 0., 0., 1., 0., 0.],
        );
        messages.assert_taken_over(&[("select_assign", 1)]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_scatter_that_stays_with_burn_checks_no_index() {
    installed(|device, messages| {
        // The bad index still lies within the tensor.
        let sums = Tensor::<2>::zeros([2, 2], device).scatter(
            1,
            ints([[2], [1]], device),
            floats([[1.], [4.]], device),
            Add,
        );
        let stays = has_float_atomics();
        assert_values(sums, &[0., 0., stays.into(), 4.]);
        messages.assert_taken_over(&[("scatter", 1)][..usize::from(!stays)]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn it_is_refused_after_the_first_operation() {
    in_own_process(&[], || {
        assert_values(floats::<1>([1., 2.], &wgpu()) + 1., &[2., 3.]);
        assert_eq!(install(), Err(InstallError::TooLate));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn scatter_nd_adds_every_value_at_a_repeated_index() {
    installed(|device, messages| {
        let read = |x: Tensor<2>| {
            x.gather_nd::<2, 1>(
                ints::<1>(&[1, 2].repeat(100)[..], device).reshape::<2, _>([100, 2]),
            )
        };
        assert_values(
            gradient_of_sum(Tensor::zeros([2, 3], device), read),
            &[0., 0., 0., 0., 0., 100.],
        );
        messages.assert_taken_over(&[("scatter_nd", 1)]);

        // Slices of a view, at tuples that have two dims of their own.
        let mut random = Random::new(186);
        let (x, added) = (random.integers([4, 3, 2], -9..9), random.integers([5, 8, 4], -9..9));
        let tuples = random.integers([5, 8, 2], 0..2);
        let add = |device: &Device| {
            let tuples: Tensor<3, Int> = tuples.on(device, DType::I32);
            values(x.floats(device).swap_dims(0, 2).scatter_nd(tuples, added.floats(device), Add))
        };
        assert_eq!(add(device), add(&flex()));
        let outside = ints::<2>([[0, 2], [-1, 0], [1, 1]], device);
        assert_values(
            Tensor::<2>::zeros([2, 2], device).scatter_nd(
                outside,
                floats::<1>([1., 2., 4.], device),
                Add,
            ),
            &[0., 0., 0., 4.],
        );
        messages.assert_taken_over(&[("scatter_nd", 2)]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn every_topk_is_taken_over() {
    installed(|device, messages| {
        let mut masked = Host::zeros([1, 4096]).map(|_| -INF);
        (masked.values[5], masked.values[900], masked.values[4000]) = (1., NAN, 2.);
        let draw = |shape: [usize; 2]| Random::new(187).integers(shape, 0..500);
        for (x, k, dim) in
            [(draw([3, 100]), 40, 1), (draw([2100, 2]), 8, 0), (draw([2, 3]), 1, 1), (masked, 7, 1)]
        {
            let (first, positions) = topk(x.floats(&flex()), k, dim, Order::Descending);
            let (first, positions) = (values(first), values(positions));
            let got = x.floats(device).topk_with_indices(k, dim);
            assert_values(got.0, &first);
            assert_values(got.1, &positions);
            assert_values(x.floats(device).topk(k, dim), &first);
            assert_values(x.floats(device).argtopk(k, dim), &positions);
            messages.assert_taken_over(&[("topk", 3)]);
        }
        let (first, positions) = ints::<1>([i32::MIN, 3, i32::MIN], device).topk_with_indices(2, 0);
        assert_eq!([values(first), values(positions)], [[3., i32::MIN.into()], [1., 0.]]);
        messages.assert_taken_over(&[("topk", 1)]);
    });
}

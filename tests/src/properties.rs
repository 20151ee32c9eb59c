//! What must hold for any rank, shape, dims, options, dtype and view, on any of the CPU's paths.

use burn::tensor::Slice;
use burn_scan::force::{self, AddPath, Forced, ScanPath};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::devices::{FLOATS, is_gpu, supported};
use crate::support::reference::{add_at, f32_sums, read_at};
use crate::support::sequences::{Model, on};
use crate::support::*;

const MAX_RANK: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum View {
    Plain,
    Sliced,
    Stepped,
    Flipped,
    Broadcast,
}

#[derive(Clone, Debug)]
struct Axis {
    size: usize,
    view: View,
    scanned: bool,
    /// Axes lie in memory in the order of this.
    depth: u8,
}

#[derive(Clone, Debug)]
struct Case {
    axes: Vec<Axis>,
    exclusive: bool,
    reverse: bool,
    chunk: Option<usize>,
    masked: bool,
    dtype: DType,
    seed: u64,
    forced: Forced,
}

/// Small cases take the paths of large calls only if they are forced to.
fn plans() -> impl Strategy<Value = Forced> {
    use proptest::option::{of, weighted};
    use proptest::sample::select;

    let paths = (weighted(0.8, select(&ScanPath::ALL[..])), of(select(&AddPath::ALL[..])));
    (paths, weighted(0.8, any::<bool>()), of(Just(1 << 12))).prop_map(
        |((scan_path, add_path), split_lanes, shrink)| Forced {
            scan_path,
            split_lanes,
            add_path,
            shrink,
        },
    )
}

fn cases(dtypes: Vec<DType>) -> impl Strategy<Value = Case> {
    use View::*;
    let size = prop_oneof![1 => Just(0), 24 => 1..6_usize, 6 => 14..70_usize, 2 => 250..300_usize, 1 => 1025..1400_usize];
    let view =
        proptest::sample::select(vec![Plain, Plain, Plain, Sliced, Stepped, Flipped, Broadcast]);
    let axis = (size, view, any::<bool>(), 0..3_u8).prop_map(|(size, view, scanned, depth)| Axis {
        size,
        view,
        scanned,
        depth,
    });
    let axes = proptest::collection::vec(axis, 1..=MAX_RANK).prop_filter(
        "small, with a dim to scan",
        |axes| {
            axes.iter().any(|axis| axis.scanned)
                && axes.iter().map(|axis| axis.size + 1).product::<usize>() < 6000
        },
    );
    let chunk = proptest::option::weighted(0.3, 1..40_usize);
    (
        axes,
        any::<[bool; 2]>(),
        chunk,
        proptest::bool::weighted(0.3),
        proptest::sample::select(dtypes),
        any::<u64>(),
        plans(),
    )
        .prop_map(|(axes, [exclusive, reverse], chunk, masked, dtype, seed, forced)| Case {
            axes,
            exclusive,
            reverse,
            chunk,
            masked,
            dtype,
            seed,
            forced,
        })
}

/// A case at its own rank.
struct Setting<'a, const D: usize> {
    case: &'a Case,
    device: &'a Device,
    shape: [usize; D],
    options: Options<D>,
    random: Random,
}

impl<'a, const D: usize> Setting<'a, D> {
    fn new(case: &'a Case, device: &'a Device) -> Self {
        let shape = std::array::from_fn(|dim| case.axes[dim].size);
        let mut random = Random::new(case.seed);
        let options = Options {
            exclusive: case.exclusive,
            reverse: case.reverse,
            chunk: case.chunk,
            restarts: case.masked.then(|| random.mask(shape, 9)),
            ..Options::over(&Vec::from_iter((0..D).filter(|&dim| case.axes[dim].scanned)))
        };
        Self { case, device, shape, options, random }
    }

    /// Values between `low` and `high`, as the case's view of another tensor, and that other tensor.
    fn view_and_base(&mut self, low: f32, high: f32, dtype: DType) -> [Tensor<D>; 2] {
        let axes = &self.case.axes;
        if self.shape.contains(&0) {
            return [(); 2].map(|()| Tensor::zeros(self.shape, (self.device, dtype)));
        }
        let mut order: [usize; D] = std::array::from_fn(|dim| dim);
        order.sort_by_key(|&dim| axes[dim].depth);
        let stored = order.map(|dim| match axes[dim].view {
            View::Sliced => axes[dim].size + 2,
            View::Stepped => axes[dim].size * 2,
            View::Broadcast => 1,
            View::Plain | View::Flipped => axes[dim].size,
        });
        let base: Tensor<D> = self.random.between(stored, low, high).on(self.device, dtype);
        let back: [usize; D] =
            std::array::from_fn(|dim| order.iter().take_while(|&&other| other != dim).count());
        let mut view = base.clone().permute(back);
        for (dim, axis) in axes.iter().enumerate() {
            view = match axis.view {
                View::Sliced => view.narrow(dim, 1, axis.size),
                View::Stepped => view.slice_dim(dim, Slice::new(0, None, 2)),
                View::Flipped => view.flip([dim as isize]),
                View::Plain | View::Broadcast => view,
            };
        }
        [view.expand(self.shape), base]
    }

    fn view(&mut self, low: f32, high: f32) -> Tensor<D> {
        let [view, _] = self.view_and_base(low, high, DType::F32);
        view
    }

    fn scan(&self) -> Scan {
        self.options.scan(self.device)
    }

    fn sums_equal_the_tree(mut self) {
        self.options.restarts = None;
        // Nothing else holds the view, so it may be scanned in place.
        let x = self.view(-1., 1.);
        let host = Host::of(x.clone());
        assert_close(&values(cumsum(x, self.scan())), &f32_sums(&host, &self.options), 0., &"");
    }

    fn scans_equal_their_loops(mut self) {
        let (op, dtype) = (Op::ALL[self.case.seed as usize % Op::ALL.len()], self.case.dtype);
        let others = op.inputs(self.shape, &self.options.dims, &mut self.random);
        let mut inputs = Vec::from_iter(others.iter().map(|input| input.on(self.device, dtype)));
        for input in inputs.iter_mut().take(2) {
            [*input, _] = self.view_and_base(-1., 1., dtype);
        }
        op.assert_matches_loop(&inputs, &self.options, if dtype.size() == 2 { 8e-3 } else { 1e-4 });
    }

    /// The case's first three axes, scanned along the second.
    fn sequence_models_equal_their_loops(self) {
        let mut case = self.case.clone();
        case.axes = case.axes.iter().cycle().take(3).cloned().collect();
        for (dim, (axis, most)) in case.axes.iter_mut().zip([2, 150, 18]).enumerate() {
            (axis.scanned, axis.size) = (dim == 1, axis.size.min(most));
        }
        let mut setting = Setting::<3>::new(&case, self.device);
        let [batch, len, channels] = setting.shape;
        let Setting { options, random, .. } = &mut setting;
        options.exclusive = false;
        options.restarts = case.masked.then(|| random.mask([batch, len, 1], 9));
        if batch == 1 {
            let ends =
                random.integers([3], 0..len as i64 + 1).values.into_iter().map(|end| end as i32);
            let mut offsets = Vec::from_iter(ends.chain([0]));
            offsets.sort();
            options.offsets = Some(offsets);
            options.segment_chunk = options.chunk.take_if(|_| case.exclusive);
        }
        let groups = if channels % 2 == 0 { 2 } else { 1 };
        let models =
            [Model::Recurrence, Model::Selective { states: 2, groups }, Model::Associative];
        let model = models[case.seed as usize % models.len()];
        let mut inputs = on(&model.inputs([batch, len, channels], options, random), self.device);
        (inputs[0], inputs[1]) = (setting.view(-1., 1.), setting.view(0., 1.));
        let held = Vec::from_iter(inputs.iter().cloned().map(values));
        model.assert_matches_loop(&inputs, &setting.options, 1e-4);
        inputs.into_iter().zip(held).for_each(|(input, before)| assert_values(input, &before));
    }

    fn indices(&mut self) -> (usize, [Host<D>; 2]) {
        let dim = self.options.dims[0];
        let len = self.shape[dim] as i64;
        let (mut list, mut each) = ([1; D], self.shape);
        (list[dim], each[dim]) = (len.min(7) as usize, len as usize);
        (dim, [list, each].map(|shape| self.random.integers(shape, -len..len.max(1))))
    }

    fn indexing_equals_its_loops(mut self) {
        let (x, added) = (self.view(-1., 1.), self.view(-1., 1.));
        let (dim, [list, each]) = self.indices();
        let listed = Host { shape: [list.values.len()], values: list.values.clone() }
            .on(self.device, DType::I32);
        let (table, by_element) = (Host::of(x.clone()), each.on(self.device, DType::I32));
        assert_values(
            index_select(x.clone(), wrapping(dim), listed),
            &read_at(&table, dim, &list).values,
        );
        assert_values(
            gather(x.clone(), wrapping(dim), by_element.clone()),
            &read_at(&table, dim, &each).values,
        );
        let expected = add_at(&table, dim, &each, &Host::of(added.clone()));
        assert_close(
            &values(scatter_add(x, wrapping(dim), by_element, added)),
            &expected.values,
            1e-5,
            &"",
        );
    }

    fn reductions_and_searches_equal_their_loops(mut self) {
        let (x, added) = (self.view(-1., 1.), self.view(-1., 1.));
        let (dim, [_, each]) = self.indices();
        let ways = Vec::from_iter(reference::reductions());
        let way = ways[self.case.seed as usize % ways.len()];
        let [table, host] = [&x, &added].map(|tensor| Host::of(tensor.clone()));
        let [expected, ..] = reference::reduce_at(&table, dim, &each, &host, way);
        let sorted = cummax(x.clone(), D - 1);
        let positions = searchsorted(sorted.clone(), added.clone(), Side::Left);
        assert_values(positions, &reference::count_below(&Host::of(sorted), &host, Side::Left));
        let indices = each.on(self.device, DType::I32);
        let reduced = scatter_reduce(x, wrapping(dim), indices, added, way.0.include_self(way.1));
        assert_close(&values(reduced), &expected.values, 1e-5, &way);
    }

    fn backward_is_the_adjoint(mut self) {
        let (x, options) = (self.view(-1., 1.), self.options.clone());
        let (dim, [list, each]) = self.indices();
        let list = Host { shape: [list.values.len()], values: list.values };
        let linear: [&dyn Fn(Tensor<D>) -> Tensor<D>; 4] = [
            &|x| cumsum(x, options.scan(self.device)),
            &|x| index_select(x, wrapping(dim), list.on(self.device, DType::I32)),
            &|x| gather(x, wrapping(dim), each.on(self.device, DType::I32)),
            &|x| scatter_add(x.clone(), wrapping(dim), each.on(self.device, DType::I32), x),
        ];
        for operator in linear {
            let output = Host::of(operator(x.clone()));
            let upstream = self.random.signed(output.shape);
            let gradient =
                values(gradient_of_sum(x.clone(), |x| operator(x) * upstream.floats(self.device)));
            let terms = |left: &[f64], right: &[f64]| {
                Vec::from_iter(left.iter().zip(right).map(|(left, right)| left * right))
            };
            let (forward, backward) =
                (terms(&output.values, &upstream.values), terms(&values(x.clone()), &gradient));
            let size: f64 = forward.iter().chain(&backward).map(|term| term.abs()).sum();
            assert!(
                (forward.iter().sum::<f64>() - backward.iter().sum::<f64>()).abs() <= 1e-6 * size
            );
        }
    }

    fn a_row_ignores_the_rest_of_its_batch(mut self) {
        self.options.restarts = None;
        let x = self.view(-1., 1.);
        let whole = cumsum(x.clone(), self.scan());
        let batch_dims =
            (0..D).filter(|dim| !self.options.dims.contains(dim) && !self.shape.contains(&0));
        let row = |tensor: Tensor<D>| {
            batch_dims.clone().fold(tensor, |row, dim| row.narrow(dim, self.shape[dim] / 2, 1))
        };
        assert_values(cumsum(row(x), self.scan()), &values(row(whole)));
    }

    fn sums_of_non_negatives_never_fall(mut self) {
        // Sizes from 1 down to nothing, so that small terms meet large totals.
        let [x, _] = self.view_and_base(-30., 0., self.case.dtype);
        let sums = Host::of(cumsum(x.exp(), self.scan()));
        self.options.for_each_segment(self.shape, |segment| {
            assert!(segment.iter().map(|&(place, _)| sums.at(place)).is_sorted())
        });
    }

    fn held_tensors_never_change(mut self) {
        let plain = self.device.clone();
        let op = Op::ALL[self.case.seed as usize % Op::ALL.len()];
        let (dim, [_, each]) = self.indices();
        let [view, base] = self.view_and_base(-1., 1., DType::F32);
        let (before, base_before) = (values(view.clone()), values(base.clone()));
        let scan = self.scan();
        let others = op.inputs(self.shape, &self.options.dims, &mut self.random);
        let use_up = |x: Tensor<D>| {
            let initial = others.get(2).map(|initial| initial.floats(&plain));
            let inputs = Vec::from_iter([x.clone(), x.clone()].into_iter().chain(initial));
            let scanned = op.apply(&inputs, scan.clone()).0;
            scatter_add(x, wrapping(dim), each.on(&plain, DType::I32), scanned)
        };
        values(use_up(view.clone()));
        assert_values(view.clone(), &before);
        values(cumsum(view, scan.clone()));
        assert_values(base, &base_before);

        let host = Host { shape: self.shape, values: before };
        let leaf = host.floats(&plain.clone().autodiff().gradient_checkpointing()).require_grad();
        let held = leaf.clone() * 1.;
        // A sum hands one upstream gradient to both of its terms.
        let output = use_up(held.clone()) + cumsum(held.clone(), scan.clone());
        let output_before = values(output.clone());
        values(leaf.grad(&output.clone().sum().backward()).expect("a gradient"));
        assert_values(output, &output_before);
        assert_values(held, &host.values);
        assert_values(leaf, &host.values);
    }
}

/// Runs a method of [`Setting`] on seeded cases: fewer on the GPU, where each compiles its shaders.
macro_rules! properties {
    ($($property:ident),+) => {
        $(on_every_backend! {
            fn $property(device: &Device) {
                let config = Config { cases: if is_gpu(device) { 12 } else { 300 }, failure_persistence: None, max_shrink_iters: 40, ..Config::default() };
                let seed = std::array::from_fn::<u8, 32, _>(|at| stringify!($property).bytes().nth(at).unwrap_or(0));
                let mut runner = TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &seed));
                let outcome = runner.run(&cases(supported(device, &FLOATS)), |case| {
                    force::with(case.forced, || match case.axes.len() {
                        1 => Setting::<1>::new(&case, device).$property(),
                        2 => Setting::<2>::new(&case, device).$property(),
                        3 => Setting::<3>::new(&case, device).$property(),
                        _ => Setting::<MAX_RANK>::new(&case, device).$property(),
                    });
                    Ok(())
                });
                if let Err(failure) = outcome {
                    panic!("{failure}");
                }
            }
        })+
    };
}
properties!(
    sums_equal_the_tree,
    scans_equal_their_loops,
    sequence_models_equal_their_loops,
    indexing_equals_its_loops,
    reductions_and_searches_equal_their_loops,
    backward_is_the_adjoint,
    a_row_ignores_the_rest_of_its_batch,
    sums_of_non_negatives_never_fall,
    held_tensors_never_change
);

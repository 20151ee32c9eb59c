//! `gather_reduce`, against the calls that it stands for.

use crate::support::devices::{INTEGERS, is_gpu, supported};
use crate::support::gradient_check::{by_backward, check};
use crate::support::heap::{ONE_THREAD, bytes_taken};
use crate::support::*;

const REDUCTIONS: [Reduce; 5] = [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min, Reduce::Last];
const PADDING: i64 = -1;

/// `x` and the weights, which are `[edges, heads, 1]`, and each edge's ends. A fifth of the sources are padding.
struct Graph {
    inputs: [Host<3>; 2],
    sources: Host<1>,
    targets: Host<1>,
    rows: usize,
}

impl Graph {
    /// The edges enter only the first `entered` rows.
    fn new(shape @ [nodes, heads, _]: [usize; 3], edges: usize, entered: usize) -> Self {
        let mut random = Random::new(330);
        let mut sources = random.integers([edges], 0..nodes as i64);
        sources.values.iter_mut().skip(2).step_by(5).for_each(|source| *source = PADDING as f64);
        let inputs = [random.signed(shape), random.signed([edges, heads, 1])];
        Self {
            inputs,
            sources,
            targets: random.integers([edges], 0..entered as i64),
            rows: entered + 2,
        }
    }

    fn ends(&self, device: &Device) -> [Tensor<1, Int>; 2] {
        [&self.sources, &self.targets].map(|list| list.on(device, DType::I32))
    }

    fn fused(&self, x: &[Tensor<3>], reduce: Reduce) -> Tensor<3> {
        let [sources, targets] = self.ends(&x[0].device());
        let edges = Edges::new(sources, targets, self.rows).ignore(PADDING);
        gather_reduce(x[0].clone(), edges.weights(x[1].clone().squeeze_dim::<2>(2)), reduce)
    }

    fn composed(&self, x: &[Tensor<3>], reduce: Reduce) -> Tensor<3> {
        let ([sources, targets], along) =
            (self.ends(&x[0].device()), Indexing::along(0).ignore(PADDING));
        let targets = targets.mask_fill(sources.clone().equal_elem(PADDING), PADDING);
        let [_, heads, width] = x[0].dims();
        let zeros = Tensor::zeros([self.rows, heads, width], (&x[0].device(), x[0].dtype()));
        let messages = index_select(x[0].clone(), along, sources) * x[1].clone();
        index_reduce(zeros, along, targets, messages, reduce.include_self(false))
    }

    /// The output, and the gradients of `x` and of the weights.
    fn both_passes(
        &self,
        call: &dyn Fn(&[Tensor<3>]) -> Tensor<3>,
        device: &Device,
        dtype: DType,
    ) -> Vec<Vec<f64>> {
        let output = values(call(&self.inputs.each_ref().map(|input| input.on(device, dtype))));
        [vec![output], by_backward(call, &self.inputs, &device.clone().autodiff(), dtype)].concat()
    }

    #[track_caller]
    fn assert_composed(
        &self,
        fused: &dyn Fn(&[Tensor<3>]) -> Tensor<3>,
        reduce: Reduce,
        device: &Device,
        dtype: DType,
    ) {
        let got = self.both_passes(fused, device, dtype);
        let expected = self.both_passes(&|x| self.composed(x, reduce), device, dtype);
        let case = (reduce, self.inputs[0].shape, self.sources.shape, dtype);
        assert!(got[0] == expected[0], "the output of {case:?}");
        assert!(got[1] == expected[1], "the gradient of `x` of {case:?}");
        assert_close(&got[2], &expected[2], 1e-4, &case);
    }
}

#[apply(on_every_backend)]
fn the_bits_are_those_of_the_composed_form(device: &Device) {
    // Few edges, vectors of columns, and one column whose edges all lie in one row and fill two levels of blocks.
    let graphs = [([30, 2, 3], 12, 20), ([3, 2, 20], 700, 4), ([2, 1, 1], 21_000, 1)];
    for (place, (shape, edges, entered)) in graphs.into_iter().enumerate() {
        let graph = Graph::new(shape, edges, entered);
        let has_all = place == 1 || !is_gpu(device);
        for reduce in REDUCTIONS
            .into_iter()
            .skip(if has_all { 0 } else { place / 2 + 1 })
            .take(if has_all { 5 } else { 1 })
        {
            graph.assert_composed(&|x| graph.fused(x, reduce), reduce, device, DType::F32);
        }
    }
    for dtype in supported(device, &[DType::F64]) {
        let graph = Graph::new([3, 2, 5], 200, 2);
        graph.assert_composed(&|x| graph.fused(x, Reduce::Sum), Reduce::Sum, device, dtype);
    }
}

#[apply(on_every_backend)]
fn bags_are_edges_in_order(device: &Device) {
    // Bags 1 and 4 are empty, bag 2 has only padding, and the last ids are in no bag.
    let offsets = [0, 2, 2, 3, 330, 330];
    let mut graph = Graph::new([7, 1, 8], 340, 3);
    for (edge, target) in graph.targets.values.iter_mut().enumerate() {
        *target = offsets.iter().rposition(|&offset| offset <= edge as i32).expect("a bag") as f64;
    }
    let mut ids = graph.sources.clone();
    // No id that is in no bag is read, however bad it is.
    ids.values[330..].fill(99.);
    graph.sources.values[330..].fill(PADDING as f64);
    for reduce in [Reduce::Mean, Reduce::Max] {
        let bags = |x: &[Tensor<3>]| {
            let bags = Edges::bags(ids.on(device, DType::I32), ints(offsets, device));
            gather_reduce(
                x[0].clone(),
                bags.ignore(PADDING).weights(x[1].clone().flatten::<1>(0, 2)),
                reduce,
            )
        };
        graph.assert_composed(&bags, reduce, device, DType::F32);
    }
    let bags = Edges::bags(ints([0, 1, 1, 9], device), ints([0, 0, 3], device));
    assert_values(gather_reduce(floats::<1>([1., 10.], device), bags, Reduce::Sum), &[0., 21.]);
}

#[apply(on_every_backend)]
fn gradients_pass_the_check(device: &Device) {
    let graph = Graph::new([3, 2, 2], 7, 2);
    for (reduce, _) in [Reduce::Mean, Reduce::Min]
        .into_iter()
        .flat_map(|reduce| supported(device, &[DType::F64]).pop().map(|dtype| (reduce, dtype)))
    {
        check(&|x| graph.fused(x, reduce), &graph.inputs, device)
            .unwrap_or_else(|fault| panic!("{reduce:?}: {fault}"));
    }
}

#[apply(on_every_backend)]
fn halves_are_multiplied_and_summed_in_f32(device: &Device) {
    for dtype in supported(device, &[DType::F16, DType::BF16]) {
        let graph = Graph::new([5, 1, 8], 600, 2);
        let halves = graph.inputs.each_ref().map(|input| input.on(device, dtype));
        let wide = graph
            .composed(&halves.clone().map(|input: Tensor<3>| input.cast(DType::F32)), Reduce::Sum);
        let expected = wide.into_data().convert_dtype(dtype);
        assert_values(graph.fused(&halves, Reduce::Sum), &Vec::from_iter(expected.iter::<f64>()));
    }
}

#[apply(on_every_backend)]
fn an_ignored_source_drops_its_edge_and_no_other(device: &Device) {
    // The padding is also a row, and a target. Its edges have a bad target and a weight of NaN.
    let edges = Edges::new(ints([0, 1, 2, 0], device), ints([0, 0, 0, 77], device), 2).ignore(0);
    let weights = Tensor::from_inner(floats::<1>([NAN, 1., 1., NAN], device)).require_grad();
    let x = Tensor::from_inner(floats::<1>([NAN, 2., 4.], device)).require_grad();
    let means = gather_reduce(x.clone(), edges.weights(weights.clone()), Reduce::Mean);
    let gradients = means.clone().sum().backward();
    assert_values(means, &[3., 0.]);
    assert_values(x.grad(&gradients).expect("a gradient"), &[0., 0.5, 0.5]);
    assert_values(weights.grad(&gradients).expect("a gradient"), &[0., 1., 2., 0.]);
}

#[apply(on_every_backend)]
fn extreme_values_stay_in_their_own_rows(device: &Device) {
    let edges = Edges::new(ints([0, 0, 1, 2], device), ints([0, 0, 1, 1], device), 2);
    let x = floats::<1>([3e38, -INF, 5.], device);
    assert_close(
        &values(gather_reduce(x.clone(), edges.clone(), Reduce::Mean)),
        &[3e38, -INF],
        1e-6,
        &"",
    );
    // The masked row loses the maximum, and so gives its weight no gradient.
    let maxima = |weights: Tensor<1>| {
        gather_reduce(x.clone(), edges.weights(weights), Reduce::Max).slice(s![1])
    };
    assert_values(gradient_of_sum(floats([1.; 4], device), maxima), &[0., 0., 0., 5.]);
}

#[apply(on_every_backend)]
fn no_edges_give_zeros(device: &Device) {
    let none = || Tensor::<1, Int>::empty([0], device);
    for (edges, reduce) in [
        (Edges::new(none(), none(), 2), Reduce::Max),
        (Edges::bags(none(), ints([0; 3], device)), Reduce::Mean),
    ] {
        let x = floats::<2>([[1., 2.]], device);
        assert_values(gather_reduce(x.clone(), edges.clone(), reduce), &[0.; 4]);
        assert_values(gradient_of_sum(x, |x| gather_reduce(x, edges, reduce)), &[0.; 2]);
    }
}

#[apply(on_every_backend)]
fn the_ends_may_have_any_integer_types(device: &Device) {
    let dtypes = supported(device, &INTEGERS);
    for (&of_sources, &of_targets) in dtypes.iter().zip(dtypes.iter().rev()) {
        let list = |values: [f64; 2], dtype: DType| {
            Host { shape: [2], values: values.into() }.on(device, dtype)
        };
        let edges =
            Edges::new(list([1., 0.], of_sources), list([0., 2.], of_targets), 3).ignore(PADDING);
        assert_values(
            gather_reduce(floats::<1>([1., 10.], device), edges, Reduce::Sum),
            &[10., 0., 1.],
        );
    }
}

#[apply(on_every_backend)]
fn a_bad_source_target_or_offset_is_refused(device: &Device) {
    let list = |values: [i32; 2]| ints(values, device);
    for (edges, words, poisoned) in [
        (
            Edges::new(list([0, -1]), list([0, 1]), 2),
            &["sources, index -1 at position 1", "Edges::ignore(-1)"][..],
            &[1., NAN][..],
        ),
        (
            Edges::new(list([0, 1]), list([0, 2]), 2),
            &["targets, index 2 at position 1", "length 2"],
            &[NAN; 2],
        ),
        (Edges::bags(list([0, 1]), list([0, 3])), &["offsets must end by"], &[NAN]),
    ] {
        let (x, call) =
            (floats::<1>([1., 10.], device), |x| gather_reduce(x, edges.clone(), Reduce::Sum));
        if is_gpu(device) {
            assert_values(call(x.clone()), poisoned);
            assert!(values(gradient_of_sum(x, call))[1].is_nan(), "{words:?}");
        } else {
            assert_refused(words, || call(x));
        }
    }
}

#[apply(on_every_backend)]
fn shapes_that_do_not_fit_are_refused(device: &Device) {
    let edges = |targets: usize| {
        Edges::new(Tensor::zeros([3], device), Tensor::zeros([targets], device), 2)
    };
    let call =
        |edges: Edges| gather_reduce(Tensor::<3>::zeros([5, 4, 2], device), edges, Reduce::Sum);
    assert_refused(&["gather_reduce", "[3]", "[4]"], || call(edges(4)));
    assert_refused(&["[2]", "[3]"], || call(edges(3).weights(Tensor::<1>::zeros([2], device))));
    assert_refused(&["[3, 2]", "[5, 4, 2]"], || {
        call(edges(3).weights(Tensor::<2>::zeros([3, 2], device)))
    });
    assert_refused(&["offsets must be"], || {
        call(Edges::bags(Tensor::zeros([3], device), Tensor::empty([0], device)))
    });
    let ones = || Tensor::<1>::ones([3], device);
    assert_refused(&["Edges::weights", "twice"], || edges(3).weights(ones()).weights(ones()));
}

#[apply(on_every_backend)]
fn no_pass_holds_a_row_for_each_edge(device: &Device) {
    in_own_process(&ONE_THREAD, || {
        let (edges, width) = (4000, 256);
        let graph = Graph::new([8, 1, width], edges, 8);
        let leaves = || {
            graph
                .inputs
                .each_ref()
                .map(|input| input.floats(&device.clone().autodiff()).require_grad())
        };
        for reduce in [Reduce::Mean, Reduce::Max] {
            // The first call also starts the threads.
            let [_, bytes] = [(); 2].map(|()| {
                bytes_taken(device, leaves, |x| graph.fused(&x, reduce).sum().backward())
            });
            assert!(bytes < edges * width * 4 / 4, "{reduce:?} takes {bytes} bytes");
        }
    });
}

//! A test for each row of the table in docs/migrating.md, named after it.
//!
//! Burn runs here. `tests/peers/record.py` runs ONNX Runtime, MLX and PyTorch, and records what the tests of
//! attention, class weights and padding compare with. The other values are worked out from each definition.

use crate::support::devices::flex;
use crate::support::*;

fn x() -> Tensor<2> {
    floats([[1., 2., 3.], [4., 5., 6.]], &flex())
}

fn list() -> Tensor<1, Int> {
    ints([2, 0, 2], &flex())
}

fn each() -> Tensor<2, Int> {
    ints([[2, 0, 2], [1, 1, 0]], &flex())
}

#[test]
fn burn_scans() {
    assert_values(cumsum(x(), 1), &values(x().cumsum(1)));
    assert_values(cumprod(x(), 1), &values(x().cumprod(1)));
    assert_values(cummax(-x(), 1), &values((-x()).cummax(1)));
    assert_values(cummin(x(), 1), &values(x().cummin(1)));
    assert_values(
        cumsum(x(), Scan::along(1).reverse(true)),
        &values(x().flip([1]).cumsum(1).flip([1])),
    );
}

#[test]
fn burn_indexing() {
    let add = burn::tensor::IndexingUpdateOp::Add;
    assert_values(index_select(x(), 1, list()), &values(x().select(1, list())));
    assert_values(index_add(x(), 1, list(), x()), &values(x().select_assign(1, list(), x(), add)));
    assert_values(gather(x(), 1, each()), &values(x().gather(1, each())));
    assert_values(scatter_add(x(), 1, each(), x()), &values(x().scatter(1, each(), x(), add)));
    assert_values::<3, _>(take(x(), 1, each()), &values(x().take::<2, 3>(1, each())));
    assert_values::<1, _>(select(x(), 1, 2), &values(x().select_dim::<1>(1, 2)));
    let (rows, max) = (ints::<1>([1, 0], &flex()), burn::tensor::IndexingUpdateOp::Max);
    assert_values(
        index_reduce(x(), 0, rows.clone(), x(), Reduce::Max),
        &values(x().select_assign(0, rows, x(), max)),
    );
}

#[test]
fn burn_loss() {
    let burns = burn::nn::loss::CrossEntropyLossConfig::new().with_pad_tokens(Some(vec![0]));
    let burns = burns.with_smoothing(Some(0.125)).init(&flex());
    let labels = ints([2, 0], &flex());
    let ours = cross_entropy(x(), labels.clone(), CrossEntropy::new().ignore(0).smoothing(0.125));
    assert_close(&values(ours), &values(burns.forward(x(), labels)), 1e-6, &"");
}

#[test]
fn pytorch_losses() {
    // Each row of `x` has these log-probabilities.
    let [first, second, third] =
        [2., 1., 0.].map(|gap| -gap - (1. + (-1_f64).exp() + (-2_f64).exp()).ln());
    let (labels, ignoring) = (ints::<1>([0, -100], &flex()), CrossEntropy::new().ignore(-100));
    let loss = |options: CrossEntropy| values(cross_entropy(x(), labels.clone(), options));
    let smoothed = -0.7 * first - 0.1 * (first + second + third);
    assert_close(&loss(ignoring.smoothing(0.3)), &[smoothed], 1e-6, &"");
    assert_close(&loss(ignoring.per_row(true)), &[-first, 0.], 1e-6, &"");
    assert_values(
        -gather(x(), Indexing::along(1).ignore(-100), labels.unsqueeze_dim(1)),
        &[-1., 0.],
    );

    let (identity, labels) = (Tensor::eye(3, &flex()), ints::<1>([0, -100], &flex()));
    assert_close(
        &values(linear_cross_entropy(x(), identity.transpose(), None, labels, ignoring)),
        &[-first],
        1e-6,
        &"",
    );
    let found = gather_log_softmax(x(), -1, ints::<1>([2, 1], &flex()).unsqueeze_dim(1));
    assert_close(&values(found.chosen), &[third, second], 1e-6, &"");
}

#[test]
fn pytorch_graphs_and_parts() {
    let bags = Edges::bags(ints([1, 0, 1, 0], &flex()), ints([0, 2, 4], &flex()));
    assert_values(gather_reduce(x(), bags.clone(), Reduce::Mean), &[2.5, 3.5, 4.5, 2.5, 3.5, 4.5]);
    assert_values(gather_reduce(x(), bags.ignore(0), Reduce::Mean), &[4., 5., 6., 4., 5., 6.]);
    // The matrix [[0, 2], [3, -1], [0, 0]], by its columns, rows and values.
    let edges = Edges::new(ints([1, 0, 1], &flex()), ints([0, 1, 1], &flex()), 3);
    let product = floats::<2>([[0., 2.], [3., -1.], [0., 0.]], &flex()).matmul(x());
    assert_values(
        gather_reduce(x(), edges.clone().weights(floats::<1>([2., 3., -1.], &flex())), Reduce::Sum),
        &values(product),
    );
    assert_values(
        gather_reduce(-x(), edges, Reduce::Max),
        &[-4., -5., -6., -1., -2., -3., 0., 0., 0.],
    );
    assert_values::<1, _>(unbind(x(), 1).remove(1), &[2., 5.]);
    assert_values(split(x(), 1, &[1, 2]).remove(1), &[2., 3., 5., 6.]);
    let (distinct, inverse, count) = unique(list());
    assert_values(Tensor::cat(vec![distinct, inverse, count], 0), &[0., 2., -1., 1., 0., 1., 2.]);
}

#[test]
fn pytorch() {
    let widened = cumsum(ints::<1>([i32::MAX, 1], &flex()), Scan::along(0).dtype(DType::I64));
    assert_values(widened, &[2_147_483_647., 2_147_483_648.]);
    let (maxima, positions) = cummax_with_indices(floats::<1>([1., 3., 3., 2.], &flex()), 0);
    assert_values(maxima, &[1., 3., 3., 3.]);
    assert_values(positions, &[0., 1., 2., 2.]);
    assert_close(&values(logcumsumexp(x(), 0)), &values(x().exp().cumsum(0).log()), 1e-6, &"");
    assert_values::<1, _>(select(x(), 1, -1), &[3., 6.]);
    assert_values(index_add(x(), 1, list(), x() * 2.), &[5., 2., 11., 14., 5., 26.]);
    let mean = Reduce::Mean.include_self(false);
    assert_values(index_reduce(x(), 1, list(), x(), mean), &[2., 2., 2., 5., 5., 5.]);
    assert_values(scatter_reduce(x(), 1, each(), x(), Reduce::Max), &[2., 2., 3., 6., 5., 6.]);
    assert_values(index_reduce(x(), 1, list(), x(), Reduce::Last), &[2., 2., 3., 5., 5., 6.]);
    assert_values(searchsorted(x(), floats([[2.], [2.]], &flex()), Side::Right), &[2., 0.]);
}

/// Two tokens with one value and the given keys, as `[1, 2, 1, keys]`.
fn tokens<const KEYS: usize>(values: [[f32; KEYS]; 2]) -> Tensor<4> {
    floats::<2>(values, &flex()).reshape([1, 2, 1, KEYS])
}

#[test]
fn mamba2_and_its_convolution() {
    let (dt, a) = (tokens([[1.], [2.]]), 0.5_f64.ln());
    let options = LinearAttention::new().log_decay(dt.clone() * a).scale(1.);
    let (y, _) = linear_attention(
        tokens([[1.], [2.]]),
        tokens([[1.], [3.]]),
        tokens([[4.], [1.]]) * dt,
        options,
    );
    assert_close(&values(y), &[4., 14.], 1e-6, &"");
    let options = CausalConv::new().bias(floats([20., 30.], &flex())).silu(true);
    let (y, _) =
        causal_conv1d(x().transpose().unsqueeze(), floats([[1., 2.], [0., 1.]], &flex()), options);
    assert_close(&values(y.transpose()), &[22., 25., 28., 34., 35., 36.], 1e-6, &"");
}

#[test]
fn flash_linear_attention_with_matrix_states() {
    let (keys, beta) = (tokens([[1., 0.], [1., 0.]]), floats::<3>([[[1.], [0.5]]], &flex()));
    let attend = |options: LinearAttention| {
        values(
            linear_attention(keys.clone(), keys.clone(), tokens([[8.], [2.]]), options.scale(1.)).0,
        )
    };
    let (per_head, per_key) =
        (floats::<3>([[[1.], [0.5]]], &flex()).log(), tokens([[1., 1.], [0.75, 0.]]).log());
    assert_close(
        &attend(LinearAttention::new().log_decay(per_head).beta(beta.clone())),
        &[8., 3.],
        1e-6,
        &"gated delta",
    );
    assert_close(
        &attend(LinearAttention::new().log_decay(per_key.clone()).beta(beta)),
        &[8., 4.],
        1e-6,
        &"kda",
    );
    assert_close(&attend(LinearAttention::new().log_decay(per_key)), &[8., 8.], 1e-6, &"gla");
}

/// PyTorch, NumPy and JAX give these results too.
#[test]
fn sorting() {
    let x = floats::<2>([[3., 1., 2.], [0., 5., 4.]], &flex());
    let both = |(first, positions): (Tensor<2>, Tensor<2, Int>)| [values(first), values(positions)];
    assert_eq!(both(sort(x.clone(), 1, Order::Ascending)), both(x.clone().sort_with_indices(1)));
    assert_eq!(
        both(sort(x.clone(), 0, Order::Descending)),
        both(x.clone().sort_descending_with_indices(0))
    );
    assert_eq!(
        both(topk(x.clone(), 2, 1, Order::Descending)),
        both(x.clone().topk_with_indices(2, 1))
    );
    let (x, skipping) = (x.flatten::<1>(0, 1), Indexing::along(0).ignore(-1));
    let (positions, _) = nonzero_along(x.clone().greater_elem(2), 0, 4);
    assert_values(positions.clone(), &[0., 4., 5., -1.]);
    assert_values(gather(x, skipping, positions), &[3., 5., 4., 0.]);
}

#[test]
fn numpy() {
    assert_values::<1, _>(cumsum(x(), Scan::all()).flatten(0, -1), &[1., 3., 6., 10., 15., 21.]);
    assert_values(cummax(-x(), 1), &[-1., -1., -1., -4., -4., -4.]);
    let along = Indexing::along(1).wrap_negative(true);
    assert_values::<2, _>(take(x(), along, list() - 3), &[3., 1., 3., 6., 4., 6.]);
    assert_values(gather(x(), along, each()), &[3., 1., 3., 5., 5., 4.]);
}

#[test]
fn jax() {
    assert_values(cumsum(x(), Scan::along(1).reverse(true)), &[6., 5., 3., 15., 11., 6.]);
    assert_values(linear_recurrence(x(), x(), None, 1), &[1., 4., 15., 4., 25., 156.]);
    let [products] = associative_scan([x()], 1, |[earlier], [later]| [earlier * later]);
    assert_values(products, &[1., 2., 6., 4., 20., 120.]);
    assert_values(
        index_add(Tensor::zeros([3, 2], &flex()), 0, list(), x().transpose()),
        &[2., 5., 0., 0., 4., 10.],
    );
    let padded = index_add(
        Tensor::zeros([3, 2], &flex()),
        Indexing::along(0).ignore(-1),
        list() - 1,
        x().transpose(),
    );
    assert_values(padded, &[0., 0., 4., 10., 0., 0.]);
    let lowest = Tensor::full([3, 2], -INF, &flex());
    assert_values(
        index_reduce(lowest, 0, list(), x().transpose(), Reduce::Max),
        &[2., 5., -INF, -INF, 3., 6.],
    );
}

#[test]
fn mamba() {
    // There, sequences lie along the last dim: one channel and one state, whose gate is 0.5.
    let [u, b, c] =
        [[2., 4.], [1., 1.], [1., 10.]].map(|row| floats::<3>([[row]], &flex()).swap_dims(1, 2));
    let (delta, a) = (u.ones_like(), floats([[0.5f64.ln()]], &flex()));
    let (y, last) = selective_scan(u.clone(), delta, a, b, c, None, 1);
    assert_close(&[values(y + u * 3.), values(last)].concat(), &[8., 62., 5.], 1e-6, &"D = 3");
}

#[test]
fn flash_linear_attention() {
    let scan = Scan::along(0).offsets(ints([0, 1, 6], &flex())).segment_chunks(2);
    assert_values(cumsum(x().flatten::<1>(0, 1), scan), &[1., 2., 5., 4., 9., 6.]);
}

#[test]
fn onnx() {
    assert_values(
        cumsum(x(), Scan::along(-1).exclusive(true).reverse(true)),
        &[5., 3., 0., 11., 6., 0.],
    );
    assert_values(
        index_select(x(), Indexing::along(1).wrap_negative(true), ints([-1, -3], &flex())),
        &[3., 1., 6., 4.],
    );
}

#[test]
fn paddle() {
    let flat = cumsum(x(), Scan::all().exclusive(true).reverse(true)).flatten(0, -1);
    assert_values::<1, _>(flat, &[20., 18., 15., 11., 6., 0.]);
}

#[test]
fn tensorrt_llm() {
    assert_values(cumsum(x(), -2), &[1., 2., 3., 5., 7., 9.]);
    assert_values::<1, _>(select(x(), 0, ints::<1>([1], &flex())), &[4., 5., 6.]);
}

#[test]
fn mxnet() {
    let sums = cumsum(x(), Scan::along(1).dtype(DType::F64));
    assert_eq!(sums.dtype(), DType::F64);
    assert_values(sums, &[1., 3., 6., 4., 9., 15.]);
}

#[test]
fn dl4j() {
    let cube: Tensor<3> = x().reshape([3, 1, 2]).repeat_dim(1, 2);
    let sums = cumsum(cube, Scan::over([2, 0]).exclusive(true));
    assert_values(sums, &[0., 1., 0., 1., 3., 6., 3., 6., 10., 15., 10., 15.]);
}

/// A tensor of `tests/peers/recorded.json`, with a dim of 1 if it has none.
fn recorded<const D: usize>(case: &str, name: &str) -> Tensor<D> {
    let all: serde_json::Value =
        serde_json::from_str(include_str!("../peers/recorded.json")).expect("JSON");
    let list = |key: &str| all[format!("{case}.{name}")][key].as_array().expect("a list").clone();
    let shape = std::array::from_fn(|dim| {
        list("shape").get(dim).and_then(|size| size.as_u64()).unwrap_or(1) as usize
    });
    Host {
        shape,
        values: list("values").iter().map(|value| value.as_f64().unwrap_or(NAN)).collect(),
    }
    .floats(&flex())
}

#[track_caller]
fn assert_recorded<const D: usize>(got: Tensor<D>, case: &str, name: &str) {
    assert_close(&values(got), &values(recorded::<4>(case, name)), 2e-6, &name);
}

#[test]
fn onnx_attention() {
    let case = "onnx_attention";
    // Each of the two heads of keys serves two neighbouring queries.
    let heads = ints::<1>([0, 0, 1, 1], &flex());
    let [k, v] = ["k", "v"].map(|name| index_select(recorded::<4>(case, name), 2, heads.clone()));
    let [log_decay, beta] =
        ["log_decay", "beta"].map(|name| index_select(recorded::<3>(case, name), 2, heads.clone()));
    let state = index_select(recorded::<4>(case, "state"), 1, heads);
    let options = LinearAttention::new().log_decay(log_decay).beta(beta).state(state);
    let (o, last) = linear_attention(recorded(case, "q"), k, v, options);
    assert_recorded(o, case, "o");
    assert_recorded(index_select(last, 1, ints([0, 2], &flex())), case, "last");
}

#[test]
fn a_state_of_values_by_keys() {
    let case = "mlx_attention";
    let [q, k, v, state] = ["q", "k", "v", "state"].map(|name| recorded::<4>(case, name));
    let options = LinearAttention::new()
        .log_decay(recorded::<3>(case, "log_decay"))
        .beta(recorded::<3>(case, "beta"));
    let (o, last) = linear_attention(q, k, v, options.scale(1.).state(state.transpose()));
    assert_recorded(o, case, "o");
    assert_recorded(last.transpose(), case, "last");
}

#[test]
fn class_weights_and_sums() {
    let case = "pytorch_losses";
    let (logits, labels) = (recorded::<2>(case, "logits"), recorded::<1>(case, "labels").int());
    let of_rows = CrossEntropy::new().ignore(-100).per_row(true);
    let weights = index_select(
        recorded::<1>(case, "weights"),
        Indexing::along(0).ignore(-100),
        labels.clone(),
    );
    let weighted = |options: CrossEntropy| {
        (cross_entropy(logits.clone(), labels.clone(), options) * weights.clone()).sum()
            / weights.clone().sum()
    };
    assert_recorded(weighted(of_rows), case, "weighted");
    let apart = weighted(of_rows.smoothing(0.25)) - recorded(case, "weighted_and_smoothed");
    assert!(values(apart)[0].abs() > 0.01, "smoothing weights each class's term");
    assert_recorded(cross_entropy(logits, labels, of_rows).sum(), case, "sum");
}

#[test]
fn a_loss_of_only_padding() {
    let (burns, labels) =
        (burn::nn::loss::CrossEntropyLossConfig::new(), ints::<1>([0, 0], &flex()));
    assert_values(
        burns.with_pad_tokens(Some(vec![0])).init(&flex()).forward(x(), labels.clone()),
        &[NAN],
    );
    assert_values(recorded::<1>("pytorch_losses", "of_no_rows"), &[NAN]);
    assert_values(cross_entropy(x(), labels, CrossEntropy::new().ignore(0)), &[0.]);
}

#[test]
fn the_loss_of_halves_needs_a_cast_beside_another() {
    let logits = x().cast(DType::F16);
    let (ours, other) =
        (cross_entropy(logits.clone(), ints([0, 0], &flex()), CrossEntropy::new()), logits.mean());
    let add = std::panic::AssertUnwindSafe(|| ours.clone() + other.clone());
    assert!(std::panic::catch_unwind(add).is_err());
    assert_eq!((ours + other.cast(DType::F32)).dtype(), DType::F32);
}

#[test]
fn padding_reaches_a_shared_gradient_unless_it_is_zeroed() {
    let case = "pytorch_padding";
    let x = recorded::<3>(case, "x").reshape([1, 4, 1]);
    let of_weight = |x: Tensor<3>| {
        gradient_of_sum(recorded::<3>(case, "weight").squeeze_dim::<2>(0), |weight| {
            causal_conv1d(x, weight, CausalConv::new().offsets(ints([0, 2, 4], &flex())))
                .0
                .narrow(1, 0, 2)
        })
    };
    assert_recorded(of_weight(x.clone()), case, "of_weight");
    assert_values(of_weight(x.clone().mask_fill(x.is_nan(), 0.)), &[1., 3.]);
}

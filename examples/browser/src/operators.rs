//! Each kind of operator as a function of one matrix, so that its results can be compared.

use anyhow::{Context, Result, ensure};
use burn::tensor::{Device, Int, Tensor, TensorData};
use burn_scan::*;
use serde::Serialize;

const ROWS: usize = 2;
/// The columns that indices name, so that each gets many values.
const TARGETS: usize = 7;

/// An operator's values, and the positions that it finds, if any.
pub struct Output(Tensor<2>, Option<Tensor<2, Int>>);

impl From<Tensor<2>> for Output {
    fn from(values: Tensor<2>) -> Self {
        Self(values, None)
    }
}

impl From<(Tensor<2>, Tensor<2, Int>)> for Output {
    fn from((values, positions): (Tensor<2>, Tensor<2, Int>)) -> Self {
        Self(values, Some(positions))
    }
}

type Operator = fn(Tensor<2>) -> Output;

pub const ALL: [(&str, Operator); 31] = [
    ("cumsum", |x| cumsum(x, 1).into()),
    ("cumsum, reverse and exclusive", |x| {
        cumsum(x, Scan::along(1).reverse(true).exclusive(true)).into()
    }),
    ("cumsum, packed", |x| {
        let offsets = Tensor::<1, Int>::from_ints([0, 1, x.dims()[1] as i32], &x.device());
        cumsum(x, Scan::along(1).offsets(offsets)).into()
    }),
    ("cumprod", |x| cumprod(x / 64. + 1., 1).into()),
    ("cummax_with_indices", |x| cummax_with_indices(x, 1).into()),
    ("logcumsumexp", |x| logcumsumexp(x, 1).into()),
    ("linear_recurrence", |x| linear_recurrence(x.clone() / 2., x, None, 1).into()),
    ("linear_recurrence_with_state", |x| {
        let (_, state) = linear_recurrence_with_state(x.clone() / 2., x.clone(), None, 1);
        let step = x.narrow(1, 0, 1);
        linear_recurrence_with_state(step.clone() / 2., step, Some(state), 1).1.into()
    }),
    ("selective_scan", |x| {
        let (rates, x) = (Tensor::from_floats([[-1.]], &x.device()), x.unsqueeze_dim::<3>(2));
        with_state(selective_scan(x.clone(), x.clone().square(), rates, x.clone(), x, None, 1))
    }),
    ("linear_attention", |x| {
        // Long rows become wide tokens, since a software adapter is slow at a barrier for each token.
        let ([rows, len], device) = (x.dims(), x.device());
        let tokens = (1..=20).rfind(|tokens| len.is_multiple_of(*tokens)).unwrap_or(1);
        let v = x.reshape([rows, tokens, 1, len / tokens]);
        let k = v.clone().narrow(3, 0, (len / tokens).min(2)) / 2.;
        let half = Tensor::<3>::full([1, 1, 1], 0.5, &device);
        let options = LinearAttention::new().log_decay(-half.clone()).beta(half);
        with_state(linear_attention(k.clone(), k, v, options))
    }),
    ("causal_conv1d", |x| {
        let weight = Tensor::from_floats([[0.25, -0.5, 1.]], &x.device());
        with_state(causal_conv1d(x.unsqueeze_dim(2), weight, CausalConv::new().silu(true)))
    }),
    ("associative_scan", |x| {
        let [sums] = associative_scan([x], 1, |[earlier], [later]| [earlier + later]);
        sums.into()
    }),
    ("select", |x| select::<2, 1, _>(x, 1, -1).unsqueeze_dim::<2>(1).into()),
    ("index_select", |x| index_select(x.clone(), 1, indices(&x)).into()),
    ("gather", |x| gather(x.clone(), 1, indices(&x).expand(x.dims())).into()),
    ("index_add", |x| index_add(x.clone(), 1, indices(&x), x).into()),
    ("index_add, with negative and ignored indices", |x| {
        let rule = Indexing::along(1).wrap_negative(true).ignore(-1);
        index_add(x.clone(), rule, -indices(&x), x).into()
    }),
    ("index_reduce, max", |x| index_reduce(x.clone(), 1, indices(&x), x * 2., Reduce::Max).into()),
    ("gather_reduce, with weights", |x| {
        let edges =
            Edges::new(indices(&x).flip([0]), indices(&x), TARGETS).weights(select::<2, 1, _>(
                x.clone(),
                0,
                0,
            ));
        gather_reduce(x.transpose(), edges, Reduce::Max).into()
    }),
    ("gather_reduce, of bags", |x| {
        let offsets = Tensor::from_ints([0, 1, 1, x.dims()[1] as i32], &x.device());
        let bags = Edges::bags(indices(&x), offsets).weights(select::<2, 1, _>(x.clone(), 0, 1));
        gather_reduce(x.transpose(), bags.ignore(3), Reduce::Mean).into()
    }),
    ("unbind", |x| unbind::<2, 1, _>(x, 0).remove(1).unsqueeze::<2>().into()),
    ("split", |x| split(x.clone(), 1, &[1, 0, x.dims()[1] - 1]).remove(2).into()),
    ("unique", |x| {
        let (distinct, inverse, count) = unique(indices(&x) * 5);
        (x, Tensor::cat(vec![distinct, inverse, count], 0).unsqueeze()).into()
    }),
    ("linear_cross_entropy", |x| {
        let (rows, options) = (x.clone().narrow(1, 0, ROWS), CrossEntropy::new().ignore(-100));
        let labels = Tensor::from_ints([0, -100], &x.device());
        linear_cross_entropy(rows, x, None, labels, options).unsqueeze::<2>().into()
    }),
    ("gather_log_softmax", |x| {
        let found =
            gather_log_softmax(x.clone(), 1, Tensor::from_ints([[0, 1], [1, 1]], &x.device()));
        Tensor::cat(vec![found.chosen, found.log_sum_exp, found.entropy], 1).into()
    }),
    ("cross_entropy", |x| {
        let labels = Tensor::from_ints([0, -100], &x.device());
        cross_entropy(x, labels, CrossEntropy::new().ignore(-100)).unsqueeze_dim::<2>(1).into()
    }),
    ("cross_entropy, smoothed and per row", |x| {
        let (labels, options) = (Tensor::from_ints([0, 0], &x.device()), CrossEntropy::new());
        cross_entropy(x, labels, options.smoothing(0.1).per_row(true)).unsqueeze_dim::<2>(1).into()
    }),
    ("sort", |x| sort(x, 1, Order::Ascending).into()),
    ("topk", |x| topk(x.clone(), x.dims()[1].min(50), 1, Order::Descending).into()),
    ("nonzero_along", |x| {
        let (positions, counts) = nonzero_along(x.clone().greater_elem(0), 1, x.dims()[1]);
        let selected = gather(x, Indexing::along(1).ignore(-1), positions.clone());
        (selected, Tensor::cat(vec![positions, counts], 1)).into()
    }),
    ("searchsorted", |x| {
        let sorted = Tensor::<2>::from_floats([[-0.5, 0., 0.5]], &x.device());
        (x.clone(), searchsorted(sorted, x, Side::Left)).into()
    }),
];

fn with_state<const D: usize>((output, last): (Tensor<D>, Tensor<D>)) -> Output {
    Tensor::<2>::cat(vec![output.flatten(1, D - 1), last.flatten(1, D - 1)], 1).into()
}

fn indices(x: &Tensor<2>) -> Tensor<1, Int> {
    let len = x.dims()[1];
    let indices = Vec::from_iter((0..len).map(|step| (step * 3 % TARGETS.min(len)) as i32));
    Tensor::from_data(&indices[..], &x.device())
}

#[derive(Serialize)]
pub struct Evaluation {
    values: Vec<f32>,
    positions: Vec<i32>,
    /// Of half the sum of the squares of the values.
    gradient: Vec<f32>,
}

pub async fn evaluate(name: &str, values: Vec<f32>, device: &Device) -> Result<Evaluation> {
    let found = ALL.iter().find(|(known, _)| *known == name);
    let (_, operator) = found.with_context(|| format!("there is no operator {name:?}"))?;
    let len = values.len() / ROWS;
    ensure!(len > 0 && len * ROWS == values.len(), "{} values are not two rows", values.len());

    let data = TensorData::new(values, [ROWS, len]);
    let x = Tensor::<2>::from_data(data, &device.clone().autodiff()).require_grad();
    let Output(values, positions) = operator(x.clone());
    let gradient =
        x.grad(&(values.clone().square().sum() / 2.).backward()).context("no gradient")?;
    Ok(Evaluation {
        values: values.into_data_async().await?.iter().collect(),
        positions: match positions {
            Some(positions) => positions.into_data_async().await?.iter().collect(),
            None => Vec::new(),
        },
        gradient: gradient.into_data_async().await?.iter().collect(),
    })
}

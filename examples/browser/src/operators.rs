//! Each kind of operator as a function of one matrix, so that its results can be compared.

use anyhow::{Context, Result, ensure};
use burn::tensor::{Device, Int, Tensor, TensorData};
use burn_scan::*;

const ROWS: usize = 2;
/// The columns that indices name, so that each gets many values.
const TARGETS: usize = 7;

type Operator = fn(Tensor<2>) -> Tensor<2>;

pub const ALL: [(&str, Operator); 22] = [
    ("cumsum", |x| cumsum(x, 1)),
    ("cumsum, reverse and exclusive", |x| cumsum(x, Scan::along(1).reverse(true).exclusive(true))),
    ("cumsum, packed", |x| {
        let offsets = Tensor::<1, Int>::from_ints([0, 1, x.dims()[1] as i32], &x.device());
        cumsum(x, Scan::along(1).offsets(offsets))
    }),
    ("cumprod", |x| cumprod(x / 64. + 1., 1)),
    ("cummax_with_indices", |x| {
        let (maxima, positions) = cummax_with_indices(x, 1);
        maxima + positions.float()
    }),
    ("logcumsumexp", |x| logcumsumexp(x, 1)),
    ("linear_recurrence", |x| linear_recurrence(x.clone() / 2., x, None, 1)),
    ("linear_recurrence_with_state", |x| {
        let (_, state) = linear_recurrence_with_state(x.clone() / 2., x.clone(), None, 1);
        let step = x.narrow(1, 0, 1);
        linear_recurrence_with_state(step.clone() / 2., step, Some(state), 1).1
    }),
    ("selective_scan", |x| {
        let (rates, x) = (Tensor::from_floats([[-1.]], &x.device()), x.unsqueeze_dim::<3>(2));
        let (y, _) = selective_scan(x.clone(), x.clone().square(), rates, x.clone(), x, None, 1);
        y.squeeze_dim(2)
    }),
    ("linear_attention", |x| {
        // Long rows become wide tokens, since a software adapter is slow at a barrier for each token.
        let ([rows, len], device) = (x.dims(), x.device());
        let tokens = (1..=20).rfind(|tokens| len.is_multiple_of(*tokens)).unwrap_or(1);
        let v = x.reshape([rows, tokens, 1, len / tokens]);
        let (k, half) = (
            v.clone().narrow(3, 0, (len / tokens).min(2)) / 2.,
            Tensor::<3>::full([1, 1, 1], 0.5, &device),
        );
        let options = LinearAttention::new().log_decay(-half.clone()).beta(half);
        linear_attention(k.clone(), k, v, options).0.flatten(1, 3)
    }),
    ("causal_conv1d", |x| {
        let weight = Tensor::from_floats([[0.25, -0.5, 1.]], &x.device());
        causal_conv1d(x.unsqueeze_dim(2), weight, CausalConv::new().silu(true)).0.squeeze_dim(2)
    }),
    ("associative_scan", |x| {
        let [sums] = associative_scan([x], 1, |[earlier], [later]| [earlier + later]);
        sums
    }),
    ("select", |x| select::<2, 1, _>(x, 1, -1).unsqueeze_dim(1)),
    ("index_select", |x| index_select(x.clone(), 1, indices(&x))),
    ("gather", |x| gather(x.clone(), 1, indices(&x).expand(x.dims()))),
    ("index_add", |x| index_add(x.clone(), 1, indices(&x), x)),
    ("index_reduce, max", |x| index_reduce(x.clone(), 1, indices(&x), x * 2., Reduce::Max)),
    ("cross_entropy", |x| {
        let labels = Tensor::from_ints([0, 0], &x.device());
        cross_entropy(x, labels, CrossEntropy::new().smoothing(0.1).per_row(true)).unsqueeze_dim(1)
    }),
    ("sort", |x| sort(x, 1, Order::Ascending).0),
    ("topk", |x| topk(x.clone(), x.dims()[1].min(50), 1, Order::Descending).0),
    ("nonzero_along", |x| {
        let (positions, _) = nonzero_along(x.clone().greater_elem(0), 1, x.dims()[1]);
        gather(x, Indexing::along(1).ignore(-1), positions)
    }),
    ("searchsorted", |x| {
        let sorted = Tensor::<2>::from_floats([[-0.5, 0., 0.5]], &x.device());
        searchsorted(sorted, x.clone(), Side::Left).float() * x
    }),
];

fn indices(x: &Tensor<2>) -> Tensor<1, Int> {
    let len = x.dims()[1];
    let indices = Vec::from_iter((0..len).map(|step| (step * 3 % TARGETS.min(len)) as i32));
    Tensor::from_data(&indices[..], &x.device())
}

/// The operator's output, and the gradient of half the sum of its squares.
pub async fn evaluate(name: &str, values: Vec<f32>, device: &Device) -> Result<[Vec<f32>; 2]> {
    let found = ALL.iter().find(|(known, _)| *known == name);
    let (_, operator) = found.with_context(|| format!("there is no operator {name:?}"))?;
    let len = values.len() / ROWS;
    ensure!(len > 0 && len * ROWS == values.len(), "{} values are not two rows", values.len());

    let data = TensorData::new(values, [ROWS, len]);
    let x = Tensor::<2>::from_data(data, &device.clone().autodiff()).require_grad();
    let output = operator(x.clone());
    let gradient = x.grad(&(output.clone().square().sum() / 2.).backward());
    let read = async |x: Tensor<2>| anyhow::Ok(x.into_data_async().await?.iter().collect());
    Ok([read(output).await?, read(gradient.context("no gradient")?).await?])
}

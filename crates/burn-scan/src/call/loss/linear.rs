//! A linear layer and the cross-entropy of its logits, a chunk of rows at a time.
//!
//! The upstream gradient of a mean is one factor, so the forward pass finds the gradients while it has each chunk's
//! logits. Otherwise the backward pass computes the logits again.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};

use burn_core::backend::ops::FloatTensorOps;
use burn_core::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn_core::tensor::{DType, Device, Tensor};

use super::CrossEntropyCall;
use super::rows::Rows;
use crate::algebra::dtype::accumulator;
use crate::call::shared::backward::sum_to;
use crate::call::shared::memory::is_column_major;
use crate::call::shared::refusal::{Result, require};
use crate::call::{
    BackwardContext, Composed, Family, Gradients, Parts, Run, Saves, Spec, cast, require_room,
    reshape, zeros_beside_empty,
};

thread_local! {
    /// The most bytes of logits in a chunk, which every GPU's buffers can hold. A chunk may always be as large as the
    /// weight, because each one costs a few passes over the weight's gradient.
    static BUDGET: Cell<usize> = const { Cell::new(120 << 20) };
}

/// Sets this thread's budget for a chunk of logits, so that a small test has several chunks.
#[cfg(feature = "_force")]
pub fn limit_logits(bytes: usize) {
    BUDGET.set(bytes);
}

/// Takes `x`, the weight, the targets, and maybe a bias. Gives the loss.
#[derive(Debug)]
pub(crate) struct LinearLoss {
    options: CrossEntropyCall,
    /// Whether each input needs a gradient.
    wanted: Vec<bool>,
    budget: usize,
    /// Whether the forward pass finds the gradients.
    is_eager: bool,
    found: Mutex<Gradients>,
}

impl LinearLoss {
    pub fn new(options: CrossEntropyCall, dtype: DType, wanted: Vec<bool>) -> Self {
        // In f16, small gradients survive only if the scale of the loss has reached them.
        let is_eager = !options.per_row && dtype != DType::F16 && wanted.contains(&true);
        Self { options, wanted, budget: BUDGET.get(), is_eager, found: Mutex::default() }
    }

    /// The loss. With its `upstream` gradient, also the gradients that are wanted, each in its own type or a wider one.
    fn sweep(
        &self,
        inputs: &[DispatchTensor],
        upstream: Option<Tensor<1>>,
        run: Run,
    ) -> Result<(DispatchTensor, Gradients)> {
        let specs = Vec::from_iter(inputs.iter().map(Spec::of));
        let (of_loss, weight) = (
            self.describe_outputs(&specs)?.remove(0),
            Tensor::<2>::from_dispatch(inputs[1].clone()),
        );
        let ([width, classes], wide) = (weight.dims(), of_loss.dtype);
        let rows = Rows::new(&self.options, inputs, run)?;
        let (len, most) = (
            rows.labels.shape()[0],
            (self.budget / (classes * weight.dtype().size()).max(1)).max(width).max(1),
        );
        let chunks = len.div_ceil(most);
        let sizes = Vec::from_iter(
            (0..chunks).map(|chunk| len / chunks + usize::from(chunk < len % chunks)),
        );
        let largest = specs[1].resized(0, width.max(sizes.first().copied().unwrap_or(0)));
        require_room(&inputs[0], &[&Spec { dtype: wide, ..largest }; 3])?;

        let cut = |whole: DispatchTensor| {
            Parts { dim: 0, sizes: sizes.clone(), removes_dim: false }.forward(vec![whole], run)
        };
        let upstream = upstream.filter(|_| len > 0).map(|upstream| match self.options.per_row {
            true => rows.pick(upstream.into_dispatch()),
            false => Ok((upstream / rows.count.clone()).expand([len]).into_dispatch()),
        });
        let mut upstream = upstream.transpose()?.map(cut).transpose()?.into_iter().flatten();
        let is_wanted =
            |input: usize| self.wanted.get(input) == Some(&true) && specs[input].bytes() > 0;
        let (mut losses, mut of_x, [mut of_weight, mut of_bias]) =
            (Vec::new(), Vec::new(), [None, None]);
        let add = |sum: &mut Option<Tensor<2>>, term: Tensor<2>| -> Result<()> {
            let term = Tensor::from_dispatch(cast(term.into_dispatch(), wide)?);
            *sum = Some(sum.take().into_iter().fold(term, |term, sum| sum + term));
            Ok(())
        };
        // A tied table's gradient is made in the table's own layout, in which the optimiser will read it.
        let is_tied = is_column_major(&inputs[1]);
        let call = CrossEntropyCall { per_row: true, ..self.options };
        for (x, labels) in cut(rows.x.clone())?.into_iter().zip(cut(rows.labels.clone())?) {
            let x = Tensor::<2>::from_dispatch(x);
            let logits = linear(x.clone(), weight.clone(), inputs.get(3), run)?;
            let mut outputs = run(&call.into(), vec![logits.clone(), labels.clone()])?;
            losses.push(Tensor::<1>::from_dispatch(outputs.remove(0)));
            let Some(upstream) = upstream.next() else { continue };
            let backward = CrossEntropyCall { gradient: true, ..call }.into();
            let gradient =
                run(&backward, vec![logits, labels, outputs.remove(0), upstream])?.remove(0);
            let gradient = Tensor::<2>::from_dispatch(gradient);
            if is_wanted(0) {
                of_x.push(gradient.clone().matmul(weight.clone().transpose()));
            }
            if is_wanted(1) {
                let (left, right) =
                    if is_tied { (gradient.clone(), x) } else { (x, gradient.clone()) };
                add(&mut of_weight, left.transpose().matmul(right))?;
            }
            if is_wanted(3) {
                let ones = Tensor::<2>::ones(
                    [1, gradient.dims()[0]],
                    (&gradient.device(), gradient.dtype()),
                );
                add(&mut of_bias, ones.matmul(gradient))?;
            }
        }

        let zeros = |spec: &Spec| zeros_beside_empty(spec.clone(), &inputs[0], run);
        let loss = match self.options.per_row {
            _ if len == 0 => zeros(&of_loss),
            true => rows.put_back(Tensor::cat(losses, 0).into_dispatch()),
            false => {
                sum_to((Tensor::cat(losses, 0) / rows.count.clone()).into_dispatch(), &of_loss, run)
            }
        };
        let gradients = [
            (!of_x.is_empty())
                .then(|| rows.put_back(Tensor::cat(of_x, 0).into_dispatch()))
                .transpose()?,
            of_weight.map(|sum| if is_tied { sum.transpose() } else { sum }.into_dispatch()),
            None,
            of_bias.map(|sum| sum.reshape([classes]).into_dispatch()),
        ];
        Ok((loss?, gradients.into()))
    }
}

fn linear(
    x: Tensor<2>,
    weight: Tensor<2>,
    bias: Option<&DispatchTensor>,
    run: Run,
) -> Result<DispatchTensor> {
    let (spec, is_empty) = (
        Spec { shape: [x.dims()[0], weight.dims()[1]].into(), dtype: x.dtype() },
        x.dims()[1] == 0,
    );
    let product = if is_empty {
        Tensor::from_dispatch(zeros_beside_empty(spec, &x.into_dispatch(), run)?)
    } else {
        x.matmul(weight)
    };
    let bias = bias.map(|bias| Tensor::<1>::from_dispatch(bias.clone()).unsqueeze());
    Ok(bias.into_iter().fold(product, |product, bias| product + bias).into_dispatch())
}

impl Family for LinearLoss {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let (x, weight, targets, bias) = (&inputs[0], &inputs[1], &inputs[2], inputs.get(3));
        require!(
            x.shape[1] == weight.shape[0]
                && x.shape[0] == targets.shape[0]
                && bias.is_none_or(|bias| bias.shape[0] == weight.shape[1]),
            "`x` of shape {:?}, `weight` of shape {:?}, `bias` of shape {:?} and `targets` of shape {:?} must be [rows, width], [width, classes], [classes] and [rows]",
            x.sizes(),
            weight.sizes(),
            bias.map(Spec::sizes),
            targets.sizes()
        );
        for (name, other) in [("weight", weight), ("bias", bias.unwrap_or(x))] {
            require!(
                other.dtype == x.dtype,
                "`{name}` has dtype {:?} but `x` has {:?}",
                other.dtype,
                x.dtype
            );
        }
        Ok(self.options.describe_forward(&weight.resized(0, x.shape[0]), targets)?[..1].into())
    }

    fn saves(&self, inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves {
            inputs: (0..if self.is_eager { 0 } else { inputs.len() }).collect(),
            outputs: Vec::new(),
        }
    }

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        let (upstream, run) = (context.take_upstream(0)?, context.run);
        let gradients = match self.is_eager {
            true => std::mem::take(&mut *self.found.lock().unwrap_or_else(PoisonError::into_inner)),
            false => {
                let inputs = Vec::from_iter(context.inputs.into_iter().flatten());
                self.sweep(&inputs, Some(Tensor::from_dispatch(upstream.clone())), run)?.1
            }
        };
        let finish = |((gradient, spec), &wanted): ((Option<DispatchTensor>, &Spec), &bool)| {
            match gradient {
                Some(gradient) if self.is_eager => {
                    let factor = reshape(upstream.clone(), vec![1; gradient.rank()].into());
                    Some(
                        cast(gradient, factor.dtype())
                            .and_then(|wide| cast(Dispatch::float_mul(wide, factor), spec.dtype)),
                    )
                }
                Some(gradient) => Some(cast(gradient, spec.dtype)),
                None => wanted.then(|| zeros_beside_empty(spec.clone(), &upstream, run)),
            }
        };
        gradients
            .into_iter()
            .zip(&context.specs)
            .zip(&self.wanted)
            .map(finish)
            .map(Option::transpose)
            .collect()
    }
}

impl Composed for LinearLoss {
    fn forward(&self, inputs: Vec<DispatchTensor>, run: Run) -> Result<Vec<DispatchTensor>> {
        let (device, dtype) = (Device::new(inputs[0].device()), inputs[0].dtype());
        let one = self.is_eager.then(|| Tensor::ones([1], (&device, accumulator(dtype, dtype))));
        let (loss, gradients) = self.sweep(&inputs, one, run)?;
        *self.found.lock().unwrap_or_else(PoisonError::into_inner) = gradients;
        Ok(vec![loss])
    }
}

//! The rows of a linear layer's input that count in its loss.

use burn_core::backend::{DispatchTensor, TensorMetadata};
use burn_core::tensor::{DType, Int, Tensor};

use super::{CrossEntropyCall, bad_label};
use crate::algebra::dtype::{accumulator, integer_range};
use crate::call::shared::backward::sum_to;
use crate::call::shared::memory::is_on_host;
use crate::call::shared::refusal::Result;
use crate::call::{IndexAction, IndexCall, IndexRule, Run, Spec, integers};

/// The rows that go into the product. The CPU leaves the ignored ones out. Another device would have to be waited for
/// to count them, so there they are zeros.
pub(super) struct Rows {
    pub x: DispatchTensor,
    pub labels: DispatchTensor,
    /// How many are not ignored, or 1 if none is.
    pub count: Tensor<1>,
    /// If any are left out, the places of the others, and the number of all.
    kept: Option<(DispatchTensor, usize)>,
    run: Run,
}

impl Rows {
    pub fn new(options: &CrossEntropyCall, inputs: &[DispatchTensor], run: Run) -> Result<Self> {
        let (x, labels) = (
            Tensor::<2>::from_dispatch(inputs[0].clone()),
            Tensor::<1, Int>::from_dispatch(inputs[2].clone()),
        );
        let ([len, width], device, wide) =
            (x.dims(), x.device(), accumulator(x.dtype(), x.dtype()));
        let count = |rows: usize| Tensor::full([1], rows.max(1) as f64, (&device, wide));
        let mut rows = Self {
            x: inputs[0].clone(),
            labels: inputs[2].clone(),
            count: count(len),
            kept: None,
            run,
        };
        if is_on_host(&inputs[0]) {
            let (rule, classes, mut kept) = (options.rule(), inputs[1].shape()[1], Vec::new());
            for (place, label) in integers(&labels.into_data()).enumerate() {
                kept.extend(
                    rule.resolve(label, place, classes).map_err(bad_label)?.map(|_| place as i64),
                );
            }
            if kept.len() < len {
                rows.count = count(kept.len());
                rows.kept = Some((
                    Tensor::<1, Int>::from_data(&kept[..], (&device, DType::I64)).into_dispatch(),
                    len,
                ));
                (rows.x, rows.labels) =
                    (rows.pick(rows.x.clone())?, rows.pick(rows.labels.clone())?);
            }
            return Ok(rows);
        }
        let [lowest, highest] = integer_range(labels.dtype());
        let ignored = options
            .ignored
            .iter()
            .filter(|&label| len > 0 && (lowest..=highest).contains(&label.into()));
        if let Some(is_ignored) =
            ignored.map(|label| labels.clone().equal_elem(label)).reduce(Tensor::bool_or)
        {
            let counted =
                Tensor::<1>::ones([len], (&device, wide)).mask_fill(is_ignored.clone(), 0);
            let count =
                sum_to(counted.into_dispatch(), &Spec { shape: [1].into(), dtype: wide }, run)?;
            rows.count = Tensor::from_dispatch(count).clamp_min(1);
            if width > 0 {
                rows.x = x
                    .mask_fill(is_ignored.unsqueeze_dim::<2>(1).expand([len, width]), 0)
                    .into_dispatch();
            }
        }
        Ok(rows)
    }

    /// From a tensor that has every row to one that has these.
    pub fn pick(&self, all: DispatchTensor) -> Result<DispatchTensor> {
        self.at_kept(all, |_| IndexAction::Read)
    }

    /// The reverse, with zeros in the rows that were left out.
    pub fn put_back(&self, some: DispatchTensor) -> Result<DispatchTensor> {
        self.at_kept(some, |len| IndexAction::AddToZeros { len })
    }

    fn at_kept(
        &self,
        tensor: DispatchTensor,
        action: fn(usize) -> IndexAction,
    ) -> Result<DispatchTensor> {
        let Some((kept, len)) = &self.kept else { return Ok(tensor) };
        let call = IndexCall { action: action(*len), dim: 0, rule: IndexRule::default() };
        Ok((self.run)(&call.into(), vec![tensor, kept.clone()])?.remove(0))
    }
}

//! A scan with its options resolved.

pub(super) mod check_offsets;
pub(super) mod offsets;

use burn_core::backend::DispatchTensor;
use burn_core::tensor::DType;
use serde::{Deserialize, Serialize};

use super::scan::offsets::count_segments;
use crate::algebra::dtype::{accumulator, is_integer, readable_dtypes};
use crate::algebra::{MAX_POSITIONS, OperatorId, Saved};
use crate::call::family::wrong_count;
use crate::call::shared::convert::make_readable;
use crate::call::shared::refusal::{Refusal, Result, require};
use crate::call::{BackwardContext, Call, Dims, Family, Gradients, Saves, Spec, broadcasts};

/// Takes the operator's inputs, then perhaps a Bool mask of restarts, then perhaps offsets.
///
/// The first input has the output's shape, and the others broadcast to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScanCall {
    pub operator: OperatorId,
    pub dims: Dims,
    pub exclusive: bool,
    pub reverse: bool,
    pub chunk: Option<usize>,
    pub dtype: DType,
    /// The dtype of the last output, for an operator that reports positions.
    pub position_dtype: DType,
    /// How many of the operator's outputs to keep, from the first on.
    pub outputs: usize,
    /// The last input is the offsets that the mask was made from. A GPU could not refuse them then,
    /// and poisons the outputs if they are bad.
    pub has_offsets: bool,
}

impl ScanCall {
    /// An inclusive forward scan with one output.
    pub fn new(operator: OperatorId, dims: Dims, dtype: DType) -> Self {
        Self {
            operator,
            dims,
            exclusive: false,
            reverse: false,
            chunk: None,
            dtype,
            position_dtype: DType::I32,
            outputs: 1,
            has_offsets: false,
        }
    }

    /// The inputs that the scan itself reads, and the offsets.
    pub fn split_offsets<'a, T>(&self, inputs: &'a [T]) -> (&'a [T], Option<&'a T>) {
        match inputs {
            [scanned @ .., offsets] if self.has_offsets => (scanned, Some(offsets)),
            scanned => (scanned, None),
        }
    }

    /// How many steps above each element, in index order, `input` is read.
    pub fn input_shift(&self, input: usize) -> isize {
        let ahead = self.operator.signature().reads_ahead == Some(input) && !self.exclusive;
        isize::from(ahead) * if self.reverse { -1 } else { 1 }
    }

    /// The shifts at which the mask tells that an element is the first, and the last, of its
    /// segment in scan order. The mask itself marks a segment's lowest index.
    pub fn mask_shifts(&self) -> [isize; 2] {
        if self.reverse { [1, 0] } else { [0, 1] }
    }
}

impl Family for ScanCall {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        let signature = self.operator.signature();
        let (values, mask) = self.split_mask(inputs);
        if !(signature.required_inputs..=signature.inputs.len()).contains(&values.len()) {
            return Err(wrong_count(inputs));
        }
        let (first, first_name) = (&values[0], signature.inputs[0]);
        let names = signature.inputs.iter().copied();
        for (input, name) in values.iter().zip(names).chain(mask.zip(Some("restarts"))) {
            require!(
                broadcasts(input.sizes(), first.sizes()),
                "`{name}` of shape {:?} does not broadcast to `{first_name}` of shape {:?}",
                input.sizes(),
                first.sizes()
            );
        }
        self.check_dtypes(values)?;
        self.check_options(first)?;
        if let (_, Some(offsets)) = self.split_offsets(inputs) {
            count_segments(offsets, self.dims.size(first.sizes()))?;
        }
        let dtype_of = |output: usize| match signature.is_position_output(output) {
            true => self.position_dtype,
            false => self.dtype,
        };
        let describe = |output: usize| Spec { shape: first.shape.clone(), dtype: dtype_of(output) };
        Ok((0..self.outputs).map(describe).collect())
    }

    fn may_reuse_input(&self) -> bool {
        true
    }

    fn saves(&self, inputs: &[Spec], wanted: &[bool]) -> Saves {
        let values = self.split_mask(inputs).0.len();
        let mut saves = Saves { inputs: (values..inputs.len()).collect(), outputs: Vec::new() };
        for saved in self.operator.backward().iter().flat_map(|rule| rule.reads) {
            match *saved {
                Saved::Input(input) => saves.inputs.push(input),
                Saved::Output { for_input } if wanted.get(for_input) != Some(&true) => {}
                Saved::Output { .. } if !self.rounds(inputs[0].dtype) => saves.outputs.push(0),
                Saved::Output { .. } | Saved::Scan(_) => saves.inputs.extend(0..values),
            }
        }
        saves
    }

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        let Some(rule) = self.operator.backward() else {
            return Err(Refusal("there is no second derivative".into()));
        };
        let mut inputs = vec![context.take_upstream(0)?];
        let specs = self.split_mask(&context.specs).0;
        for saved in rule.reads {
            match *saved {
                Saved::Input(input) if input >= specs.len() => {}
                Saved::Input(input) => inputs.push(context.input(input)?),
                // No wanted gradient reads it, so any tensor can stand in for it.
                Saved::Output { for_input } if context.wanted.get(for_input) != Some(&true) => {
                    inputs.extend(inputs.last().cloned());
                }
                Saved::Output { .. } => match context.outputs[0].take() {
                    Some(output) => inputs.push(output),
                    None => inputs.extend(self.scan_again(self.operator, &context)?),
                },
                Saved::Scan(operator) => inputs.extend(self.scan_again(operator, &context)?),
            }
        }

        let outputs = context.wanted.iter().rposition(|&wanted| wanted).unwrap_or(0) + 1;
        // The outputs share a type. One that is yet to be summed or converted is not rounded.
        let dtype = match specs[..outputs].iter().all(|spec| *spec == specs[0]) {
            true => specs[0].dtype,
            false => accumulator(specs[0].dtype, self.dtype),
        };
        let back =
            Self { operator: rule.operator, reverse: !self.reverse, dtype, outputs, ..*self };
        context.sum_to_inputs(back.run_in_segments(inputs, &context)?)
    }
}

impl ScanCall {
    /// The operator's inputs, and the mask.
    fn split_mask<'a>(&self, inputs: &'a [Spec]) -> (&'a [Spec], Option<&'a Spec>) {
        match self.split_offsets(inputs).0 {
            [values @ .., mask] if mask.dtype.is_bool() => (values, Some(mask)),
            values => (values, None),
        }
    }

    /// Whether the output is less exact than the accumulator, for a first input of type `input`.
    fn rounds(&self, input: DType) -> bool {
        let exact = self.operator.signature().selects && self.dtype == input;
        self.dtype.size() < accumulator(input, self.dtype).size() && !exact
    }

    /// Scans the saved inputs as this call did, with `operator`, and rounds nothing.
    fn scan_again(
        &self,
        operator: OperatorId,
        context: &BackwardContext,
    ) -> Result<Vec<DispatchTensor>> {
        let specs = self.split_mask(&context.specs).0;
        let inputs = (0..specs.len()).map(|input| context.input(input)).collect::<Result<_>>()?;
        let dtype = accumulator(specs[0].dtype, self.dtype);
        let outputs = operator.signature().value_outputs();
        Self { operator, dtype, outputs, ..*self }.run_in_segments(inputs, context)
    }

    /// Runs this call with any mask and offsets of the forward one.
    fn run_in_segments(
        self,
        inputs: Vec<DispatchTensor>,
        context: &BackwardContext,
    ) -> Result<Vec<DispatchTensor>> {
        let mut inputs = make_readable(inputs, self.dtype)?;
        for place in self.split_mask(&context.specs).0.len()..context.specs.len() {
            inputs.push(context.input(place)?);
        }
        (context.run)(&Call::Scan(self), inputs)
    }

    /// Floats may have two types, if one is the accumulator's.
    fn check_dtypes(&self, values: &[Spec]) -> Result<()> {
        let (first, names) = (values[0].dtype, self.operator.signature().inputs);
        let dtypes = Vec::from_iter(values.iter().map(|input| input.dtype));
        let readable = readable_dtypes(&dtypes, self.dtype);
        for ((dtype, readable), name) in dtypes.into_iter().zip(readable).zip(names) {
            require!(
                dtype == first || (dtype == readable && dtype.is_float() && first.is_float()),
                "`{name}` has dtype {dtype:?} but `{}` has {first:?}",
                names[0]
            );
        }
        Ok(())
    }

    fn check_options(&self, input: &Spec) -> Result<()> {
        let signature = self.operator.signature();
        let rank = input.sizes().len();
        require!(self.dims.0 != 0, "no dim to scan was given");
        require!(
            self.dims.iter().all(|dim| dim < rank),
            "a scanned dim is out of range for a tensor of rank {rank}"
        );
        require!(self.chunk != Some(0), "chunks must have 1 element or more");
        require!(
            (signature.floats && input.dtype.is_float())
                || (signature.integers && is_integer(input.dtype)),
            "dtype {:?} cannot be scanned with this operator",
            input.dtype
        );
        require!(
            (self.dtype.is_float() && input.dtype.is_float())
                || (is_integer(self.dtype) && is_integer(input.dtype)),
            "dtype {:?} cannot be the output for {:?}: floats stay floats, and integers integers",
            self.dtype,
            input.dtype
        );
        require!(
            (1..=signature.outputs).contains(&self.outputs),
            "this operator does not have {} outputs",
            self.outputs
        );
        require!(
            matches!(self.position_dtype, DType::I32 | DType::I64),
            "positions cannot have dtype {:?}",
            self.position_dtype
        );
        let len = self.dims.size(input.sizes());
        require!(
            !signature.positions || len <= MAX_POSITIONS,
            "a lane of {len} elements is over the limit of {MAX_POSITIONS} for positions"
        );
        Ok(())
    }
}

//! An entry of the table, and the ways to run it.

use burn::tensor::Float;

use super::array::{AnyTensor, Array, Inputs, Kind, with_rank};
use crate::support::attention::upstream;
use crate::support::*;

/// The outer size, the length and the inner size. Each entry says what they mean for its call.
pub type Sizes = [usize; 3];

pub const SMALL: Sizes = [2, 5, 3];

type Draw = dyn Fn(Sizes, &mut Random) -> Vec<Array> + Sync;
type Call = dyn Fn(&mut Inputs) -> Vec<AnyTensor> + Sync;
type Reference = dyn Fn(&[Array]) -> Vec<Array> + Sync;

/// What does the work of a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    OurKernels,
    /// Burn's operators do some of it, on one thread and in memory that they allocate.
    Composed,
    /// They do all of it.
    BurnsOperators,
    /// The call waits for its result, and so cannot be captured.
    ReadsBack,
}

pub struct Entry {
    pub function: &'static str,
    /// Tells a function's entries apart.
    pub case: String,
    pub draw: Box<Draw>,
    pub call: Box<Call>,
    pub reference: Box<Reference>,
    pub work: Work,
    /// The input whose memory the manual promises to an output.
    pub reuses: Option<usize>,
    /// Whether a view costs a copy, which the manual must then say.
    pub copies_views: bool,
    /// Whether a length of zero is refused.
    pub needs_steps: bool,
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} {}", self.function, self.case)
    }
}

impl Entry {
    /// `reference` is the call's definition, as plain loops in f64.
    pub fn new(
        function: &'static str,
        case: impl std::fmt::Debug,
        draw: impl Fn(Sizes, &mut Random) -> Vec<Array> + Sync + 'static,
        call: impl Fn(&mut Inputs) -> Vec<AnyTensor> + Sync + 'static,
        reference: impl Fn(&[Array]) -> Vec<Array> + Sync + 'static,
    ) -> Self {
        Self {
            function,
            case: format!("{case:?}"),
            draw: Box::new(draw),
            call: Box::new(call),
            reference: Box::new(reference),
            work: Work::OurKernels,
            reuses: None,
            copies_views: false,
            needs_steps: false,
        }
    }

    pub fn inputs(&self, sizes: Sizes) -> Vec<Array> {
        (self.draw)(sizes, &mut Random::new(200))
    }

    pub fn call(&self, inputs: Vec<AnyTensor>) -> Vec<AnyTensor> {
        (self.call)(&mut Inputs(inputs.into_iter()))
    }

    pub fn by_reference(&self, inputs: &[Array]) -> Vec<Array> {
        (self.reference)(inputs)
    }

    /// The outputs, and then the gradient of each float input if an output is a float.
    pub fn both_passes(&self, inputs: Vec<AnyTensor>, checkpointing: bool) -> Vec<AnyTensor> {
        self.with_loss(inputs, checkpointing, |output| {
            with_rank!(output.rank(), D => {
                let output = output.typed::<D, Float>().cast(DType::F32);
                let weights = upstream(output.dims()).floats(&output.device());
                (output * weights).sum()
            })
        })
    }

    /// [`Self::both_passes`], with the part of the loss that `term` makes of each float output.
    pub fn with_loss(
        &self,
        inputs: Vec<AnyTensor>,
        checkpointing: bool,
        term: impl Fn(AnyTensor) -> Tensor<1>,
    ) -> Vec<AnyTensor> {
        let is_float = |tensor: &&AnyTensor| tensor.kind() == Kind::Float;
        let on_floats = |tensors: &[AnyTensor], change: &dyn Fn(AnyTensor) -> AnyTensor| {
            Vec::from_iter(
                tensors.iter().map(|x| if is_float(&x) { change(x.clone()) } else { x.clone() }),
            )
        };
        let leaves = on_floats(&inputs, &|x| {
            with_rank!(x.rank(), D => {
                let x = x.typed::<D, Float>();
                if checkpointing {
                    let device = x.device().autodiff().gradient_checkpointing();
                    Tensor::<D>::from_data(x.into_data(), &device).require_grad().into()
                } else {
                    Tensor::from_inner(x).require_grad().into()
                }
            })
        });
        // Under checkpointing, a product is computed again when a rule asks for it.
        let derived = |x: AnyTensor| with_rank!(x.rank(), D => (x.typed::<D, Float>() * 1.).into());
        let mut results =
            self.call(if checkpointing { on_floats(&leaves, &derived) } else { leaves.clone() });
        // Fusion may join Burn's work on an empty output to its work on another, and then does neither.
        let has_elements = results.iter().filter(is_float).any(|output| !output.is_empty());
        let terms = results
            .iter()
            .filter(is_float)
            .filter(|output| output.is_empty() != has_elements)
            .cloned()
            .map(term);
        if let Some(loss) = terms.reduce(|sum, term| sum + term) {
            let gradients = loss.backward();
            results.extend(leaves.iter().filter(is_float).map(|leaf| {
                with_rank!(leaf.rank(), D => {
                    let leaf = leaf.clone().typed::<D, Float>();
                    // An input of a call that has no elements need not be part of the graph.
                    AnyTensor::from(leaf.grad(&gradients).unwrap_or_else(|| Host::zeros(leaf.dims()).floats(&leaf.device())))
                })
            }));
        }
        results
    }

    /// What [`Self::both_passes`] should give. The gradients are central differences of the reference.
    pub fn both_passes_by_reference(&self, inputs: &[Array]) -> Vec<Array> {
        const STEP: f64 = 1e-6;
        let mut results = self.by_reference(inputs);
        let floats_of =
            |arrays: Vec<Array>| arrays.into_iter().filter(|array| array.kind == Kind::Float);
        if floats_of(results.clone()).next().is_none() {
            return results;
        }
        let weights = Vec::from_iter(
            floats_of(results.clone()).flat_map(|output| upstream([output.values.len()]).values),
        );
        for (place, input) in
            inputs.iter().enumerate().filter(|(_, input)| input.kind == Kind::Float)
        {
            let slope = |element: usize| {
                let [above, below] = [STEP, -STEP].map(|step| {
                    let mut inputs = inputs.to_vec();
                    inputs[place].values[element] += step;
                    floats_of(self.by_reference(&inputs)).flat_map(|output| output.values)
                });
                // An infinite identity does not move.
                let changes = above
                    .zip(below)
                    .map(|(above, below)| if above == below { 0. } else { above - below });
                changes.zip(&weights).map(|(change, weight)| change * weight).sum::<f64>()
                    / (2. * STEP)
            };
            results.push(Array {
                values: (0..input.values.len()).map(slope).collect(),
                ..input.clone()
            });
        }
        results
    }
}

pub fn dense(inputs: &[Array], device: &Device) -> Vec<AnyTensor> {
    inputs.iter().map(|input| input.on(device)).collect()
}

pub fn read(tensors: Vec<AnyTensor>) -> Vec<Array> {
    tensors.into_iter().map(AnyTensor::read).collect()
}

#[track_caller]
pub fn assert_arrays(
    got: &[Array],
    expected: &[Array],
    tolerance: f64,
    case: &dyn std::fmt::Debug,
) {
    assert_eq!(got.len(), expected.len(), "{case:?}");
    for (place, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert_eq!(
            (got.kind, &got.shape),
            (expected.kind, &expected.shape),
            "tensor {place} of {case:?}"
        );
        assert_close(&got.values, &expected.values, tolerance, &("tensor", place, case));
    }
}

//! Backward rules against central differences.

use approx::relative_eq;
use burn::tensor::{DType, Device, Tensor};

use super::{Host, Random, values};

pub type Function<'a, const D: usize> = &'a dyn Fn(&[Tensor<D>]) -> Tensor<D>;

const STEP: f64 = 1e-6;
const TOLERANCE: f64 = 1e-6;

/// Uneven weights, which an upstream of ones would not be: it hides a sum taken in the wrong order.
fn upstream<const D: usize>(shape: [usize; D]) -> Host<D> {
    Random::new(99).signed(shape)
}

/// Each input's gradient by the backward rules. `device` has autodiff on.
pub fn by_backward<const D: usize>(
    function: Function<D>,
    inputs: &[Host<D>],
    device: &Device,
    dtype: DType,
) -> Vec<Vec<f64>> {
    let leaves: Vec<Tensor<D>> =
        inputs.iter().map(|input| input.on(device, dtype)).map(Tensor::require_grad).collect();
    // Under checkpointing, a product is recomputed when a rule asks for it.
    let derived: Vec<Tensor<D>> = leaves.iter().map(|leaf| leaf.clone().mul_scalar(1.)).collect();
    let output = function(&derived);
    let weights = upstream(output.dims()).on(device, output.dtype());
    let gradients = (output * weights).sum().backward();
    let gradient = |leaf: &Tensor<D>| {
        let gradient = leaf.grad(&gradients).expect("every input has a gradient");
        assert_eq!((gradient.dims(), gradient.dtype()), (leaf.dims(), dtype));
        values(gradient)
    };
    leaves.iter().map(gradient).collect()
}

/// Describes the first element of any gradient that central differences in f64 contradict.
pub fn check<const D: usize>(
    function: Function<D>,
    inputs: &[Host<D>],
    device: &Device,
) -> Result<(), String> {
    let claimed = by_backward(function, inputs, &device.clone().autodiff(), DType::F64);
    let nudged = |input: usize, element: usize, step: f64| {
        let mut inputs = inputs.to_vec();
        inputs[input].values[element] += step;
        let tensors: Vec<Tensor<D>> =
            inputs.iter().map(|input| input.on(device, DType::F64)).collect();
        Host::of(function(&tensors))
    };
    let weights = upstream(nudged(0, 0, 0.).shape).values;
    for (input, gradient) in claimed.iter().enumerate() {
        for (element, &claim) in gradient.iter().enumerate() {
            let [above, below] = [STEP, -STEP].map(|step| nudged(input, element, step).values);
            // An infinite identity does not move.
            let changes = above
                .iter()
                .zip(&below)
                .map(|(above, below)| if above == below { 0. } else { above - below });
            let slope = changes.zip(&weights).map(|(change, weight)| change * weight).sum::<f64>()
                / (2. * STEP);
            if !relative_eq!(claim, slope, epsilon = TOLERANCE, max_relative = TOLERANCE) {
                return Err(format!("input {input}, element {element}: {claim} is not {slope}"));
            }
        }
    }
    Ok(())
}

//! A family with more inputs and outputs than any that the crate has.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use burn_core::backend::{DispatchAutodiffContext, DispatchKindConversion, DispatchTensor};
use burn_core::tensor::{Device, Int, Tensor};
use burn_flex::Flex;

use crate::backends::Tensors;
use crate::backends::dispatch::unwrap;
use crate::call::shared::refusal::Result;
use crate::call::{BackwardContext, Family, Gradients, Saves, Spec};

const FLOATS: usize = 9;

/// Takes an integer `n` and floats `x`. Gives `n`, the sum of `n * x`, and the product of `x`.
#[derive(Debug, Default)]
struct SumAndProduct {
    backward_passes: AtomicUsize,
    forgets_last_gradient: bool,
}

impl Family for SumAndProduct {
    fn describe_outputs(&self, inputs: &[Spec]) -> Result<Vec<Spec>> {
        Ok(inputs[..3].to_vec())
    }

    fn saves(&self, inputs: &[Spec], _wanted: &[bool]) -> Saves {
        Saves { inputs: (0..inputs.len()).collect(), outputs: vec![2] }
    }

    fn backward(&self, mut context: BackwardContext) -> Result<Gradients> {
        self.backward_passes.fetch_add(1, Ordering::Relaxed);
        let n = Tensor::<1, Int>::from_dispatch(context.input(0)?).float();
        let product = Tensor::<1>::from_dispatch(context.outputs[2].take().expect("saved"));
        let [of_sum, of_product] = [1, 2].map(|output| {
            context.take_upstream(output).map_or_else(|_| n.zeros_like(), Tensor::from_dispatch)
        });
        let (of_sum, of_product) = (of_sum * n, of_product * product);
        let mut gradients = vec![None];
        for input in 1..=FLOATS - usize::from(self.forgets_last_gradient) {
            let x = Tensor::<1>::from_dispatch(context.input(input)?);
            gradients.push(Some((of_sum.clone() + of_product.clone() / x).into_dispatch()));
        }
        Ok(gradients)
    }
}

/// The first `count` outputs, for an `n` of 3.
fn apply(family: &Arc<SumAndProduct>, x: &[Tensor<1>], count: usize) -> Vec<DispatchTensor> {
    let n = Tensor::<1, Int>::from_ints([3], &x[0].device()).into_dispatch();
    let inputs =
        Vec::from_iter([n].into_iter().chain(x.iter().cloned().map(Tensor::into_dispatch)));
    let DispatchAutodiffContext::Enabled(strategy) = inputs[1].autodiff else {
        panic!("autodiff is off")
    };
    let forward = |inputs: Tensors<Flex>| {
        let mut inputs = inputs.into_iter().map(DispatchTensor::from_backend);
        let n = Tensor::<1, Int>::from_dispatch(inputs.next().expect("n"));
        let x = Tensor::<1>::cat(inputs.map(Tensor::from_dispatch).collect(), 0);
        let floats = [x.clone().sum() * n.clone().float(), x.prod()].map(Tensor::into_dispatch);
        let outputs = [n.into_dispatch()].into_iter().chain(floats).take(count);
        outputs.map(|output| unwrap::<Flex>(output.kind)).collect()
    };
    super::run(family.clone(), inputs, strategy, &forward).expect("a valid call")
}

fn twos(device: &Device) -> Vec<Tensor<1>> {
    (0..FLOATS).map(|_| Tensor::from_floats([2.], device).require_grad()).collect()
}

#[test]
fn every_tracked_input_gets_the_gradient_of_every_output_that_is_used() {
    let plain = Device::flex().autodiff();
    for device in [plain.clone(), plain.gradient_checkpointing()] {
        for (used, slope) in [(&[1][..], 3.), (&[2], 256.), (&[1, 2], 259.), (&[2, 1, 2], 515.)] {
            let (family, leaves) = (Arc::default(), twos(&device));
            // Inputs at several depths of the graph, one constant, and one that is given twice.
            let mut x = leaves.clone();
            x[1] = (x[1].clone() * 4. - 4.) / 2.;
            x[4] = Tensor::from_floats([2.], &Device::flex());
            x[7] = x[0].clone();
            let outputs = apply(&family, &x, 3);
            drop(x);
            let terms = used.iter().map(|&output| Tensor::from_dispatch(outputs[output].clone()));
            let gradients = Tensor::<1>::cat(terms.collect(), 0).sum().backward();
            let got =
                leaves.iter().map(|leaf| leaf.grad(&gradients).map(Tensor::into_scalar::<f32>));
            let expected = [2., 2., 1., 1., 0., 1., 1., 0., 1.]
                .map(|times| (times > 0.).then_some(times * slope));
            assert_eq!(Vec::from_iter(got), expected, "{used:?}");
            assert_eq!(family.backward_passes.load(Ordering::Relaxed), 1);
        }
    }
}

#[test]
fn tracked_floats_may_give_only_integers() {
    let x = twos(&Device::flex().autodiff());
    let n = Tensor::<1, Int>::from_dispatch(apply(&Arc::default(), &x, 1).remove(0));
    let gradients = (x[0].clone() * n.float() + x[1].clone()).backward();
    assert_eq!(x[0].grad(&gradients).expect("a gradient").into_scalar::<f32>(), 3.);
}

#[test]
#[should_panic = "gave input 9 no gradient"]
fn a_forgotten_gradient_is_reported() {
    let family = Arc::new(SumAndProduct { forgets_last_gradient: true, ..Default::default() });
    let sum = apply(&family, &twos(&Device::flex().autodiff()), 3).remove(1);
    Tensor::<1>::from_dispatch(sum).backward();
}

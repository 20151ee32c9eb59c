//! Starts a backward pass from a given gradient, so that a rule is timed with nothing around it.

use burn::backend::autodiff::checkpoint::{base::Checkpointer, strategy::NoCheckpointing};
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{self, Autodiff, DispatchKindConversion, DispatchTensor};
use burn::tensor::Tensor;
use transformer::device::Backend;

/// One element, whose `backward()` hands `upstream` to `output`.
pub fn root(backend: Backend, output: Tensor<3>, upstream: Tensor<3>) -> Tensor<1> {
    match backend {
        Backend::Flex => root_on::<backend::Flex>(output, upstream),
        #[expect(deprecated, reason = "Burn has deprecated this backend")]
        Backend::Ndarray => root_on::<backend::NdArray>(output, upstream),
        #[cfg(feature = "wgpu")]
        Backend::Wgpu => root_on::<backend::Cube>(output, upstream),
        #[cfg(not(feature = "wgpu"))]
        Backend::Wgpu => unreachable!("this build has no such device"),
    }
}

fn root_on<B: backend::Backend>(output: Tensor<3>, upstream: Tensor<3>) -> Tensor<1>
where
    DispatchTensor: DispatchKindConversion<B> + DispatchKindConversion<Autodiff<B>>,
{
    let element = Tensor::<1>::zeros([1], &upstream.device())
        .try_into_primitive::<B>()
        .expect("on this backend");
    let upstream = upstream.try_into_primitive::<B>().expect("on this backend");
    let output = output.try_into_primitive::<Autodiff<B>>().expect("on this backend");
    let node = Backward::<B, 1>::prepare::<NoCheckpointing>(Hand, [output.node()]);
    let OpsKind::Tracked(node) = node.compute_bound().stateful() else {
        unreachable!("the output is tracked");
    };
    Tensor::from_primitive::<Autodiff<B>>(node.finish(upstream, element))
}

#[derive(Debug)]
struct Hand;

impl<B: backend::Backend> Backward<B, 1> for Hand {
    type State = FloatTensor<B>;

    fn backward(self, ops: Ops<Self::State, 1>, grads: &mut Gradients, _: &mut Checkpointer) {
        if let [Some(parent)] = ops.parents {
            grads.register::<B>(parent.id, ops.state);
        }
    }
}

//! A block of operations that the fuser has claimed, split into steps.

use burn_cubecl::CubeDevice;
use burn_cubecl::fusion::{
    CubeFusionHandle, CubeOptimization, FallbackOperation, FusedOperation, FusionCubeRuntime,
};
use burn_fusion::stream::Context;
use burn_fusion::{FuserStatus, FusionRuntime, NumOperations};
use burn_ir::OperationIr;

use super::replacement::Replacement;

pub(super) struct Claimed {
    device: CubeDevice,
    operations: Vec<OperationIr>,
    steps: Vec<Step>,
}

impl Claimed {
    /// Leaves the last operation in the queue if it is unfused, since it may fuse with the next.
    pub fn release_unfused_end(&mut self) {
        if let [_, .., Step::Unfused] = self.steps[..] {
            self.steps.pop();
            self.operations.pop();
        }
    }
}

enum Step {
    Replaced(Box<Replacement>),
    Fused(CubeOptimization),
    Unfused,
}

impl Step {
    /// The best step from the first of `operations`.
    fn plan(operations: &[OperationIr], device: &CubeDevice) -> Self {
        if let Some(replacement) = Replacement::of(&operations[0], device) {
            return Self::Replaced(Box::new(replacement));
        }
        let mut fusers = FusionCubeRuntime::fusers(device.clone());
        for operation in operations {
            let is_closed = fusers.iter().all(|fuser| fuser.status() == FuserStatus::Closed);
            if is_closed || Replacement::of(operation, device).is_some() {
                break;
            }
            fusers.iter_mut().for_each(|fuser| fuser.fuse(operation));
        }
        // As in Fusion, a score of zero saves nothing, and of equal scores the first wins.
        fusers.retain(|fuser| fuser.properties().ready && fuser.properties().score > 0);
        let best = fusers.iter_mut().rev().max_by_key(|fuser| fuser.properties().score);
        best.map_or(Self::Unfused, |fuser| Self::Fused(fuser.finish()))
    }

    fn len(&self) -> usize {
        if let Self::Fused(fused) = self { fused.len() } else { 1 }
    }
}

impl FusedOperation for Claimed {
    const NAME: &'static str = "burn_scan";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.operations.len()
    }

    fn max_relative_shape_id(&self) -> Option<usize> {
        let of_step = |step: &Step| match step {
            Step::Fused(fused) => fused.max_relative_shape_id(),
            _ => None,
        };
        self.steps.iter().filter_map(of_step).max()
    }

    fn run(
        &mut self,
        context: &mut Context<CubeFusionHandle>,
        fallback: &dyn Fn(usize) -> Box<dyn FallbackOperation>,
    ) {
        let mut first = 0;
        for step in &mut self.steps {
            match step {
                Step::Fused(fused) => fused.run(context, &|place| fallback(first + place)),
                Step::Replaced(replacement) if replacement.run(context, &self.device) => {}
                _ => fallback(first).run(context),
            }
            first += step.len();
        }
    }

    fn to_state(&self) -> Self::State {
        self.operations.clone()
    }

    fn from_state(device: &CubeDevice, operations: Self::State) -> Self {
        let (mut steps, mut rest) = (Vec::new(), &operations[..]);
        while !rest.is_empty() {
            let step = Step::plan(rest, device);
            rest = &rest[step.len()..];
            steps.push(step);
        }
        Self { device: device.clone(), operations, steps }
    }
}

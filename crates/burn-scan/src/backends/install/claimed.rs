//! A block of operations that the fuser has claimed, split into steps.

use burn_cubecl::CubeDevice;
use burn_cubecl::fusion::{
    CubeFusionHandle, CubeOptimization, FallbackOperation, FusedOperation, FusionCubeRuntime,
};
use burn_fusion::stream::Context;
use burn_fusion::{FuserStatus, FusionRuntime, NumOperations, Optimization};
use burn_ir::OperationIr;
use serde::{Deserialize, Serialize};

use super::replacement::Replacement;

pub(super) struct Claimed {
    device: CubeDevice,
    steps: Vec<Step>,
}

impl Claimed {
    pub fn plan(mut operations: &[OperationIr], device: &CubeDevice) -> Self {
        let mut steps = Vec::new();
        while !operations.is_empty() {
            let step = Step::plan(operations, device);
            operations = &operations[step.len()..];
            steps.push(step);
        }
        Self { device: device.clone(), steps }
    }

    /// Leaves the last operation in the queue if it is unfused, since it may fuse with the next.
    pub fn release_unfused_end(&mut self) {
        if let [_, .., Step::Unfused] = self.steps[..] {
            self.steps.pop();
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    Replaced(Box<Replacement>),
    Unfused,
    /// A fused step of a plan that was saved. It is restored when it first runs, because Burn holds the
    /// lock that this needs while it restores the plan itself.
    Saved {
        bytes: Vec<u8>,
        len: usize,
        max_relative_shape_id: Option<usize>,
    },
    #[serde(skip)]
    Fused(CubeOptimization),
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
        match self {
            Self::Fused(fused) => fused.len(),
            Self::Saved { len, .. } => *len,
            Self::Replaced(_) | Self::Unfused => 1,
        }
    }

    fn max_relative_shape_id(&self) -> Option<usize> {
        match self {
            Self::Fused(fused) => fused.max_relative_shape_id(),
            Self::Saved { max_relative_shape_id, .. } => *max_relative_shape_id,
            Self::Replaced(_) | Self::Unfused => None,
        }
    }

    fn saved(&self) -> Self {
        let bytes = match self {
            Self::Replaced(replacement) => return Self::Replaced(replacement.clone()),
            Self::Unfused => return Self::Unfused,
            Self::Saved { bytes, .. } => bytes.clone(),
            Self::Fused(fused) => postcard::to_allocvec(&fused.to_state()).expect("plain data"),
        };
        Self::Saved { bytes, len: self.len(), max_relative_shape_id: self.max_relative_shape_id() }
    }

    fn restore(&mut self, device: &CubeDevice) {
        if let Self::Saved { bytes, .. } = self {
            let state = postcard::from_bytes(bytes).expect("a plan that this version saved");
            *self = Self::Fused(Optimization::<FusionCubeRuntime>::from_state(device, state));
        }
    }
}

impl FusedOperation for Claimed {
    const NAME: &'static str = "burn_scan";
    type State = Vec<Step>;

    fn num_ops_fused(&self) -> usize {
        self.steps.iter().map(Step::len).sum()
    }

    fn max_relative_shape_id(&self) -> Option<usize> {
        self.steps.iter().filter_map(Step::max_relative_shape_id).max()
    }

    fn run(
        &mut self,
        context: &mut Context<CubeFusionHandle>,
        fallback: &dyn Fn(usize) -> Box<dyn FallbackOperation>,
    ) {
        let mut first = 0;
        for step in &mut self.steps {
            step.restore(&self.device);
            match step {
                Step::Fused(fused) => fused.run(context, &|place| fallback(first + place)),
                Step::Replaced(replacement) if replacement.run(context, &self.device) => {}
                _ => fallback(first).run(context),
            }
            first += step.len();
        }
    }

    fn to_state(&self) -> Self::State {
        self.steps.iter().map(Step::saved).collect()
    }

    fn from_state(device: &CubeDevice, steps: Self::State) -> Self {
        Self { device: device.clone(), steps }
    }
}

#[cfg(feature = "_gpu-tests")]
#[test]
#[ignore = "needs a GPU"]
fn a_saved_plan_is_restored_with_its_steps() {
    use burn_core::tensor::{DType, Shape};
    use burn_ir::{DimOpIr, FloatOperationIr, NumericOperationIr, TensorId, TensorIr};
    use burn_ir::{TensorStatus, UnaryOpIr};

    assert!(super::register());
    let output = |id: u64| TensorIr::uninit(TensorId::new(id), Shape::new([1]), DType::F32);
    let input = |id: u64| TensorIr { status: TensorStatus::ReadWrite, ..output(id) };
    let exp = |id: u64| {
        let operands = UnaryOpIr { input: input(id), out: output(id + 1) };
        OperationIr::Float(DType::F32, FloatOperationIr::Exp(operands))
    };
    let cumsum = NumericOperationIr::CumSum(DimOpIr { input: input(2), out: output(3), axis: 0 });
    let device = CubeDevice::default();
    let plan = [exp(0), exp(1), OperationIr::NumericFloat(DType::F32, cumsum)];
    let saved = CubeOptimization::new(Claimed::plan(&plan, &device)).to_state();

    let mut steps: Vec<Step> = saved.decode();
    steps[0].restore(&device);
    assert!(matches!(&steps[..], [Step::Fused(fused), Step::Replaced(_)] if fused.len() == 2));
    let restored: CubeOptimization = Optimization::<FusionCubeRuntime>::from_state(&device, saved);
    assert_eq!(restored.len(), plan.len());
}

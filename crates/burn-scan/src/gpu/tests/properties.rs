//! Seeded calls, with thresholds so low that small tensors cross every share of a cube.

use burn_core::tensor::{BoolStore, DType};

use super::{on_cpu, real_limits, run};
use crate::algebra::OperatorId;
use crate::call::fixtures::Fixture;
use crate::gpu::device::limits::Limits;
use crate::gpu::device::tuning::Tuning;

const SPLIT: Tuning =
    Tuning { short_span: 1, enough_cubes: 1 << 20, specialised_from: 0, ..Tuning::LARGE_GPU };
const TUNINGS: [Tuning; 3] =
    [Tuning { uncached_cubes: 1, lag: 2, ..SPLIT }, Tuning { plenty_of_cubes: 1, ..SPLIT }, SPLIT];

#[test]
#[ignore = "needs a GPU"]
fn split_lanes_give_the_cpus_results() {
    let sums = std::iter::repeat_n(OperatorId::Sum, 6);
    for (seed, operator) in OperatorId::of_floats().chain(sums).enumerate() {
        let mut fixture = Fixture::random_scan(operator, seed as u64, 30_000, DType::F32);
        if let Some(mask) = fixture.inputs.pop_if(|input| input.dtype().is_bool()) {
            fixture.inputs.push(mask.convert_dtype(DType::Bool(BoolStore::U32)));
        }
        let on_gpu = run(&fixture, Limits { tuning: TUNINGS[seed % 3], ..real_limits() });
        let exact = operator == OperatorId::Sum && fixture.inputs.len() == 1;
        for (got, expected) in on_gpu.iter().zip(on_cpu(&fixture)) {
            let expected = Vec::from_iter(expected.iter::<f64>());
            let finite = expected.iter().filter(|value| value.is_finite());
            let scale = finite.fold(0., |scale: f64, value| scale.max(value.abs()));
            let slack = if exact { 0. } else { 2e-5 * scale };
            let agree =
                |(got, &expected): (f64, &f64)| got == expected || (got - expected).abs() <= slack;
            assert!(got.iter().zip(&expected).all(agree), "seed {seed}: {:?}", fixture.call);
        }
    }
}

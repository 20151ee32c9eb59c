//! `unique`.

use crate::support::devices::{INTEGERS, supported};
use crate::support::*;

#[apply(on_every_backend)]
fn every_type_keeps_its_values_and_is_padded(device: &Device) {
    for dtype in supported(device, &INTEGERS) {
        let ids = Host { shape: [5], values: vec![100., 0., 100., 7., 0.] };
        let (distinct, inverse, count) = unique(ids.on(device, dtype));
        let padding = if dtype.is_uint() { 256_f64.powi(dtype.size() as i32) - 1. } else { -1. };
        assert_eq!(distinct.dtype(), dtype);
        assert_values(distinct, &[0., 7., 100., padding, padding]);
        assert_values(inverse, &[2., 0., 2., 1., 0.]);
        assert_values(count, &[3.]);
    }
}

#[apply(on_every_backend)]
fn the_inverse_gives_back_the_ids(device: &Device) {
    let extremes = Host { shape: [4], values: vec![i32::MAX.into(), -1., i32::MIN.into(), -1.] };
    for ids in [
        Host::zeros([1]),
        Host::zeros([70]),
        extremes,
        Random::new(332).integers([9000], -50..3000),
    ] {
        let (distinct, inverse, count) = unique(ids.on(device, DType::I32));
        let expected =
            std::collections::BTreeSet::from_iter(ids.values.iter().map(|&id| id as i64));
        assert_values(count, &[expected.len() as f64]);
        assert!(
            values(distinct.clone()).into_iter().zip(expected).all(|(got, id)| got == id as f64)
        );
        assert_values(index_select(distinct, 0, inverse), &ids.values);
    }
}

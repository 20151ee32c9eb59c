//! `unbind` and `split`.

use crate::support::gradient_check::check;
use crate::support::heap::{ONE_THREAD, bytes_taken};
use crate::support::*;

#[apply(on_every_backend)]
fn parts_that_go_unused_or_are_used_twice_have_their_gradients(device: &Device) {
    let x = floats::<2>([[1., 2., 3., 4., 5.], [6., 7., 8., 9., 10.]], device);
    let columns = |x: Tensor<2>| {
        let columns: Vec<Tensor<1>> = unbind(x, -1);
        columns[0].clone() * columns[3].clone() + columns[3].clone()
    };
    assert_values(gradient_of_sum(x.clone(), columns), &[4., 0., 0., 2., 0., 9., 0., 0., 7., 0.]);
    let last = |x: Tensor<2>| split(x, 1, &[0, 2, 0, 3]).remove(3);
    assert_values(gradient_of_sum(x.clone(), last), &[0., 0., 1., 1., 1., 0., 0., 1., 1., 1.]);
    assert_values(gradient_of_sum(x, |x| split(x, 0, &[0, 2]).remove(0)), &[0.; 10]);
}

#[apply(on_the_cpu)]
fn gradients_pass_the_check(device: &Device) {
    let mixed = |x: &[Tensor<2>]| {
        let (rows, parts): (Vec<Tensor<1>>, _) =
            (unbind(x[0].clone(), 0), split(x[0].clone(), 0, &[1, 2]));
        parts[1].clone() * rows[0].clone().unsqueeze()
    };
    check(&mixed, &[Random::new(331).signed([3, 4])], device).expect("right gradients");
}

#[apply(on_every_backend)]
fn every_kind_and_a_vector_can_be_cut(device: &Device) {
    let x = ints::<1>([3, 0, 5], device);
    let elements: Vec<Tensor<1, Int>> = unbind(x.clone(), 0);
    assert_eq!(Vec::from_iter(elements.into_iter().map(values)), [[3.], [0.], [5.]]);
    let masks = split(x.greater_elem(0), 0, &[0, 2, 1]);
    assert_eq!(masks[0].dims(), [0]);
    assert_values(masks[1].clone().int(), &[1., 0.]);
}

#[apply(on_every_backend)]
fn sizes_and_ranks_that_do_not_fit_are_refused(device: &Device) {
    let x = || Tensor::<2>::zeros([2, 5], device);
    assert_refused(&["split", "add up to 4", "[2, 5]"], || split(x(), 1, &[1, 3]));
    assert_refused(&["split", "add up to"], || split(x(), 1, &[usize::MAX, 6]));
    assert_refused(&["unbind", "rank 1, not 2"], || unbind::<2, 2, _>(x(), 0));
    assert_refused(&["unbind", "dim 2"], || unbind::<2, 1, _>(x(), 2));
}

#[apply(on_every_backend)]
fn the_gradient_of_all_the_parts_is_written_once(device: &Device) {
    in_own_process(&ONE_THREAD, || {
        let leaf = || Host::zeros([64, 4096]).floats(&device.clone().autodiff()).require_grad();
        let both_passes = |x: Tensor<2>| {
            let rows: Vec<Tensor<1>> = unbind(x, 0);
            rows.into_iter().map(Tensor::sum).reduce(|sum, row| sum + row).expect("rows").backward()
        };
        let bytes = bytes_taken(device, leaf, both_passes);
        assert!(bytes < 5 * 64 * 4096 * 4, "{bytes} bytes");
    });
}

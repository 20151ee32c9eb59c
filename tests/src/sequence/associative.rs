//! `associative_scan`, against loops.

use crate::support::sequences::{Model::Associative, cuts, on, thirds};
use crate::support::*;

fn add<const D: usize>([x]: [Tensor<D, Int>; 1], [y]: [Tensor<D, Int>; 1]) -> [Tensor<D, Int>; 1] {
    [x + y]
}

#[apply(on_every_backend)]
fn every_cut_matches_the_loop(device: &Device) {
    for options in cuts(19) {
        let inputs = Associative.inputs([2, 19, 3], &options, &mut Random::new(91));
        Associative.assert_matches_loop(&on(&inputs, device), &options, 1e-5);
        Associative.assert_gradients(&inputs, &options, device);
    }
}

#[apply(on_every_backend)]
fn wide_rows_and_views_match_the_loop(device: &Device) {
    let options = Options { reverse: true, ..Options::along(1) };
    let mut inputs = on(&Associative.inputs([2, 23, 40], &options, &mut Random::new(95)), device);
    inputs[0] = inputs[0].clone().narrow(1, 0, 1).expand([2, 23, 40]);
    Associative.assert_matches_loop(&inputs, &options, 1e-5);
}

#[apply(on_every_backend)]
fn every_length_takes_few_calls_and_linear_work(device: &Device) {
    for (len, reverse) in
        (0..4).chain([8, 9, 10, 16, 17, 18, 1000]).flat_map(|len| [(len, false), (len, true)])
    {
        let x: Tensor<2, Int> = Random::new(92).integers([2, len], -9..9).on(device, DType::I32);
        let (scan, mut sizes) = (Scan::along(-1).reverse(reverse), Vec::new());
        let [sums] = associative_scan([x.clone()], scan.clone(), |earlier, later| {
            sizes.push(later[0].dims()[1]);
            add(earlier, later)
        });
        assert_values(sums, &values(cumsum(x, scan)));
        assert!(
            sizes.len() <= (6. * (len.max(1) as f64).log2()) as usize
                && sizes.iter().sum::<usize>() <= 2 * len,
            "{sizes:?}"
        );
    }
}

#[apply(on_every_backend)]
fn matrices_are_multiplied_in_scan_order(device: &Device) {
    let mut random = Random::new(93);
    let (a, b) = (
        random.between([7, 2, 2], -1., 1.).floats(device),
        random.signed([7, 2, 1]).floats(device),
    );
    let scan = Scan::along(0).reverse(true).offsets(ints([0, 3, 7], device));
    let [_, states] = associative_scan([a.clone(), b.clone()], scan, |[a1, b1], [a2, b2]| {
        [a2.clone().matmul(a1), a2.matmul(b1) + b2]
    });
    let ([a, b], mut expected) = ([a, b].map(Host::of), Host::zeros([7, 2, 1]));
    for (step, row) in (0..7).rev().flat_map(|step| [(step, 0), (step, 1)]) {
        let carried = (0..2)
            .filter(|_| step != 6 && step != 2)
            .map(|column| a.at([step, row, column]) * expected.at([step + 1, column, 0]));
        *expected.at_mut([step, row, 0]) = carried.sum::<f64>() + b.at([step, row, 0]);
    }
    assert_close(&values(states), &expected.values, 1e-5, &"");
}

#[apply(on_every_backend)]
fn a_nan_stays_in_its_segment(device: &Device) {
    thirds(19).iter().for_each(|options| Associative.assert_nan_stays(options, 19, device));
}

#[apply(on_every_backend)]
fn what_does_not_fit_is_refused(device: &Device) {
    let x = || ints::<2>([[1, 2, 3, 4], [5, 6, 7, 8]], device);
    let refuse = |words: &[&str], scan: Scan| {
        assert_refused(&[&["associative_scan"], words].concat(), || {
            associative_scan([x()], scan, add)
        })
    };
    refuse(&["`exclusive`"], Scan::along(1).exclusive(true));
    refuse(&["one dim"], Scan::all());
    refuse(&["`dtype`"], Scan::along(1).dtype(DType::U32));
    refuse(
        &["`restarts`", "[2, 3]", "[2, 4]"],
        Scan::along(1).restarts(x().narrow(1, 0, 3).greater_elem(0)),
    );
    assert_refused(&["[2, 4]", "[2, 3]", "differ in length"], || {
        associative_scan([x(), x().narrow(1, 0, 3)], 1, |_, later| later)
    });
    assert_refused(&["`combine` returned shape [1, 1]", "[2, 1]"], || {
        associative_scan([x()], 1, |_, [later]| [later.narrow(0, 0, 1)])
    });
    assert_refused(&["`combine` returned", "U32", "I32"], || {
        associative_scan([x()], 1, |_, [later]| [later.cast(DType::U32)])
    });
    assert_refused(&["no tensor"], || associative_scan::<2, 0, Int>([], 1, |_, later| later));
}

#[apply(on_the_cpu)]
fn gradients_match_central_differences(device: &Device) {
    for options in cuts(6) {
        Associative.assert_differences(
            &Associative.inputs([1, 6, 2], &options, &mut Random::new(94)),
            &options,
            device,
        );
    }
}

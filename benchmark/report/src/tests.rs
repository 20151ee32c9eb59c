//! What the report concludes from given times and results.

use burn::tensor::{Device, TensorData, read_sync};

use crate::agreement::Agreement;
use crate::case::{Case, Operator};
use crate::comparison::Comparison;
use crate::row::{Figures, Row};
use crate::{markdown, measure, random, verdict};

fn row(workload: &'static str, ours: &[f64], burn: &[f64], agreement: Agreement) -> Row {
    let comparison = Comparison::new([1, 8, 1], ours, burn, 1.);
    let figures = Figures {
        shape: [1, 64, 1],
        plan: String::new(),
        speed: comparison.ours,
        comparison: Some(comparison),
        burn_is_wrong: false,
        agreement: Some(agreement),
    };
    Row { workload, figures: Some(figures), failure: None }
}

#[test]
fn a_side_wins_only_if_each_of_its_rounds_is_clearly_ahead() {
    let rows = [
        row("clear", &[1., 1.2, 1.1], &[2.2, 2., 2.4], Agreement::SameBits),
        row("behind", &[4.], &[1.], Agreement::SameBits),
        row("close", &[1., 1., 1.], &[1.04, 1.04, 1.04], Agreement::SameBits),
        row("noisy", &[1., 3., 1.], &[2., 2., 2.], Agreement::WithinRounding),
    ];
    let ratios =
        ["2.0× (faster)", "0.25× (slower)", "1.0× (within the noise)", "2.0× (within the noise)"];
    for (row, ratio) in rows.iter().zip(ratios) {
        assert_eq!(row.cells()[1], ratio);
    }
    assert_eq!(rows[1].cells()[2..5], ["[1, 8, 1]", "4.00", "1.00"]);
    assert!(rows[1].cells()[6].starts_with("[1, 64, 1] in "));
    assert_eq!(
        verdict(&rows),
        "burn-scan is faster than Burn on 1 of 4 workloads, slower on 1, and within the noise on 2. \
         The bits equal the CPU's in all 3 workloads that promise it, and the other 1 results agree within rounding."
    );
}

#[test]
fn burn_is_not_compared_where_its_own_result_is_wrong() {
    let device = Device::flex();
    let measured = |burn: Operator| {
        let make = |elements: usize| {
            let case = Case::new(vec![random(&device, [1, elements, 1])], |case| -case.input(0));
            Some(Case { burn: Some(burn), ..case })
        };
        let figures = read_sync(measure(&device, 1 << 12, make)).expect("a working device");
        Row { workload: "negation", figures, failure: None }
    };
    assert!(verdict(&[measured(|case| case.input(0) * -1.001)]).contains(" of 1 workloads"));
    let row = measured(|case| case.input(0).zeros_like());
    assert_eq!(row.cells()[1], "Burn's result is wrong");
    assert_eq!(
        verdict(&[row]),
        "These are left out because Burn's own result is wrong on this device: negation."
    );
}

#[test]
fn a_result_agrees_only_if_every_element_does() {
    let of = |got: [f32; 2], exact: bool| {
        Agreement::of(&TensorData::from(got), &TensorData::from([0f32, 1.]), exact)
    };
    assert_eq!(of([-0., 1.], true), Agreement::SameBits);
    assert_eq!(of([0., 1f32.next_up()], true), Agreement::Differs);
    assert_eq!(of([0., 1f32.next_up()], false), Agreement::WithinRounding);
    assert_eq!(of([0.001, 1.], false), Agreement::Differs);
    assert_eq!(of([f32::NAN, 1.], false), Agreement::Differs);
}

#[test]
fn the_markdown_names_what_went_wrong_and_keeps_a_drivers_words_as_text() {
    let rows = [
        row("long", &[1.], &[2.], Agreement::Differs),
        Row { workload: "tall", figures: None, failure: Some("no\n# shader".into()) },
    ];
    assert!(rows.iter().all(Row::is_wrong));
    let text = markdown(&[("Adapter", "<b>``GPU` | [x](y)".into())], &rows);
    for expected in [
        "These workloads FAILED: tall.",
        "These results DIFFER from the CPU's: long.",
        "\n- Adapter: ``` <b>``GPU` | [x](y) ```\n",
        "\n- Failed, tall: ` no # shader `\n",
    ] {
        assert!(text.contains(expected), "{expected:?} is not in {text}");
    }
}

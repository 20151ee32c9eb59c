//! The report's answer: who is faster, and whether the results are right.

use crate::agreement::Agreement;
use crate::comparison::Winner;
use crate::row::Row;

pub fn verdict(rows: &[Row]) -> String {
    let sentences = [failures(rows), speed(rows), not_compared(rows), agreement(rows)];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

fn failures(rows: &[Row]) -> Option<String> {
    let failed = names(rows, |row| row.failure.is_some())?;
    Some(format!("These workloads FAILED: {failed}."))
}

fn speed(rows: &[Row]) -> Option<String> {
    let comparisons = rows.iter().filter_map(|row| row.figures.as_ref()?.comparison.as_ref());
    let winners = Vec::from_iter(comparisons.map(|comparison| comparison.winner));
    let [faster, slower, level] = [Winner::Ours, Winner::Burn, Winner::Neither]
        .map(|wanted| winners.iter().filter(|&&winner| winner == wanted).count());
    let all = (!winners.is_empty()).then_some(winners.len())?;
    Some(format!(
        "burn-scan is faster than Burn on {faster} of {all} workloads, slower on {slower}, and within the noise on {level}."
    ))
}

fn not_compared(rows: &[Row]) -> Option<String> {
    let wrong =
        names(rows, |row| row.figures.as_ref().is_some_and(|figures| figures.burn_is_wrong))?;
    Some(format!("These are left out because Burn's own result is wrong on this device: {wrong}."))
}

fn agreement(rows: &[Row]) -> Option<String> {
    let has = |row: &Row, wanted: Agreement| {
        row.figures.as_ref().is_some_and(|figures| figures.agreement == Some(wanted))
    };
    if let Some(differing) = names(rows, |row| has(row, Agreement::Differs)) {
        return Some(format!("These results DIFFER from the CPU's: {differing}."));
    }
    let [same, close] = [Agreement::SameBits, Agreement::WithinRounding]
        .map(|wanted| rows.iter().filter(|row| has(row, wanted)).count());
    (same + close > 0).then(|| {
        format!(
            "The bits equal the CPU's in all {same} workloads that promise it, and the other {close} results agree within rounding."
        )
    })
}

fn names(rows: &[Row], is_listed: impl Fn(&Row) -> bool) -> Option<String> {
    let names = Vec::from_iter(rows.iter().filter(|row| is_listed(row)).map(|row| row.workload));
    (!names.is_empty()).then(|| names.join("; "))
}

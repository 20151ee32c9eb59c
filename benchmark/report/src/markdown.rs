//! The report as Markdown, for the command line. The web page writes its own, since it must be able to
//! when this program has failed.

use crate::row::{HEADINGS, Row, TERMS};
use crate::verdict::verdict;
use crate::workloads::WORKLOADS;

/// `facts` are the names and values of what is known about the device.
pub fn markdown(facts: &[(&str, String)], rows: &[Row]) -> String {
    let mut lines = vec![format!("### burn-scan {}\n\n{}\n", crate::VERSION, verdict(rows))];
    lines.extend(facts.iter().map(|(name, value)| format!("- {name}: {}", code_span(value))));
    for Row { workload, failure, .. } in rows {
        lines.extend(
            failure.iter().map(|cause| format!("- Failed, {workload}: {}", code_span(cause))),
        );
    }
    lines.push(format!("\n| {} | what it is |", HEADINGS.join(" | ")));
    lines.push("|---|---|---|--:|--:|---|---|---|---|".into());
    for (row, workload) in rows.iter().zip(&WORKLOADS) {
        lines.push(format!("| {} | {} |", row.cells().join(" | "), workload.about));
    }
    lines.push(String::new());
    lines.extend(TERMS.map(|(term, meaning)| format!("- *{term}:* {meaning}")));
    lines.join("\n")
}

/// Text from a driver, in a form that Markdown shows as it is.
fn code_span(text: &str) -> String {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    format!("{fence} {} {fence}", Vec::from_iter(text.split_whitespace()).join(" "))
}

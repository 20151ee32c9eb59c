//! A workload's figures, and their text.

use serde::Serialize;

use crate::agreement::Agreement;
use crate::comparison::{Comparison, Speed, Winner};

pub const HEADINGS: [&str; 8] = [
    "workload",
    "speed against Burn",
    "shape",
    "burn-scan, ms",
    "Burn, ms",
    "result against the CPU",
    "burn-scan alone, at full size",
    "plan",
];

/// What the table's terms mean.
pub const TERMS: [(&str, &str); 3] = [
    (
        HEADINGS[6],
        "A measurement of its own, which is larger than the comparison where Burn would take too long.",
    ),
    (
        "share of a copy",
        "The call's speed as a share of the speed of copying as many bytes. 1 is the limit of the memory.",
    ),
    (HEADINGS[7], "The way in which burn-scan chose to run the full size on this device."),
];

#[derive(Serialize)]
pub struct Row {
    pub workload: &'static str,
    /// None if the device lacks the dtype, or if the workload failed.
    pub figures: Option<Figures>,
    pub failure: Option<String>,
}

#[derive(Serialize)]
pub struct Figures {
    pub shape: [usize; 3],
    pub plan: String,
    pub speed: Speed,
    /// None if Burn has no such operator, or if its result is wrong. Its shape may be a smaller one.
    pub comparison: Option<Comparison>,
    pub burn_is_wrong: bool,
    /// None on the CPU itself.
    pub agreement: Option<Agreement>,
}

impl Row {
    /// Whether the workload failed, or gave another result than the CPU.
    pub fn is_wrong(&self) -> bool {
        let agreement = self.figures.as_ref().and_then(|figures| figures.agreement);
        self.failure.is_some() || agreement == Some(Agreement::Differs)
    }

    /// One for each of [`HEADINGS`].
    pub fn cells(&self) -> [String; HEADINGS.len()] {
        let Some(Figures { shape, plan, speed, comparison, burn_is_wrong, agreement }) =
            &self.figures
        else {
            let reason =
                if self.failure.is_some() { "FAILED" } else { "the adapter lacks this dtype" };
            return [self.workload, reason, "", "", "", "", "", ""].map(String::from);
        };
        let reason = if *burn_is_wrong { "Burn's result is wrong" } else { "Burn has none" };
        let ratio = comparison.as_ref().map_or(reason.into(), |comparison| {
            let winner = match comparison.winner {
                Winner::Ours => "faster",
                Winner::Burn => "slower",
                Winner::Neither => "within the noise",
            };
            format!("{}× ({winner})", digits(comparison.ratio(), 2))
        });
        let agreement = match agreement {
            Some(Agreement::SameBits) => "same bits",
            Some(Agreement::WithinRounding) => "within rounding",
            Some(Agreement::Differs) => "DIFFERS",
            None => "this is the CPU",
        };
        let (compared, ours) = comparison
            .as_ref()
            .map_or((shape, speed), |comparison| (&comparison.shape, &comparison.ours));
        [
            self.workload.into(),
            ratio,
            format!("{compared:?}"),
            digits(ours.ms, 3),
            comparison.as_ref().map(|comparison| digits(comparison.burn.ms, 3)).unwrap_or_default(),
            agreement.into(),
            format!(
                "{shape:?} in {} ms; share of a copy {}",
                digits(speed.ms, 3),
                digits(speed.share, 2)
            ),
            plan.clone(),
        ]
    }
}

pub fn digits(value: f64, significant: i32) -> String {
    let decimals = (significant - 1).saturating_sub(value.log10().floor() as i32).clamp(0, 5);
    format!("{value:.0$}", decimals as usize)
}

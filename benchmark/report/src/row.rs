//! A workload's figures, and their text.

use serde::Serialize;

pub const HEADINGS: [&str; 7] =
    ["workload", "shape", "plan", "ms", "share of a copy", "ratio to Burn", "same bits as the CPU"];

#[derive(Serialize)]
pub struct Row {
    pub workload: &'static str,
    /// None if the device lacks the dtype.
    pub figures: Option<Figures>,
}

#[derive(Serialize)]
pub struct Figures {
    pub shape: [usize; 3],
    pub plan: String,
    pub ms: f64,
    /// Of a copy's speed.
    pub share: f64,
    pub burn: Option<BurnFigures>,
    pub bits: Bits,
}

#[derive(Serialize)]
pub struct BurnFigures {
    pub shape: [usize; 3],
    /// Burn's time over ours, at that shape.
    pub ratio: f64,
    /// Of a copy's speed, at that shape.
    pub share: f64,
}

/// How a result compares with flex's.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Bits {
    Same,
    Different,
    NotPromised,
    OnTheCpu,
}

impl Row {
    /// One for each of [`HEADINGS`].
    pub fn cells(&self) -> [String; HEADINGS.len()] {
        let Some(Figures { shape, plan, ms, share, burn, bits }) = &self.figures else {
            return [self.workload, "the adapter lacks this dtype", "", "", "", "", ""]
                .map(String::from);
        };
        let ratio = match burn {
            Some(burn) if burn.shape == *shape => format!("{}×", digits(burn.ratio, 2)),
            Some(burn) => format!("{}× at {:?}", digits(burn.ratio, 2), burn.shape),
            None => "Burn has none".into(),
        };
        let bits = match bits {
            Bits::Same => "yes",
            Bits::Different => "NO",
            Bits::NotPromised => "not promised",
            Bits::OnTheCpu => "this is the CPU",
        };
        let (shape, ms, share) = (format!("{shape:?}"), digits(*ms, 3), format!("{share:.2}"));
        [self.workload.into(), shape, plan.clone(), ms, share, ratio, bits.into()]
    }
}

pub fn digits(value: f64, significant: i32) -> String {
    let decimals = (significant - 1).saturating_sub(value.log10().floor() as i32).clamp(0, 5);
    format!("{value:.0$}", decimals as usize)
}

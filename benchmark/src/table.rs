//! Results, printed as Markdown.

use std::fmt;

use report::digits;
use serde::Serialize;

/// Our operator on an input that the caller still holds, and on one that it gives up.
pub const KEPT: &str = "ours";
pub const OWNED: &str = "ours, owned";

#[derive(Serialize)]
pub struct Table {
    pub device: String,
    pub section: String,
    pub unit: &'static str,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub workload: String,
    /// By side.
    pub figures: Vec<(String, f64)>,
}

impl Row {
    fn figure(&self, side: &str) -> Option<f64> {
        self.figures.iter().find(|(name, _)| name == side).map(|&(_, figure)| figure)
    }

    /// Another side's figure is followed by its ratio to each of ours.
    fn cell(&self, side: &str) -> String {
        let Some(figure) = self.figure(side) else {
            return "-".into();
        };
        let ours = [KEPT, OWNED].into_iter().filter_map(|ours| self.figure(ours));
        let ratios: Vec<String> =
            ours.map(|ours| format!("{}×", digits(figure / ours, 2))).collect();
        match side {
            KEPT | OWNED => digits(figure, 3),
            _ => format!("{} ({})", digits(figure, 3), ratios.join(", ")),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sides: Vec<&str> = Vec::new();
        for (side, _) in self.rows.iter().flat_map(|row| &row.figures) {
            if !sides.contains(&side.as_str()) {
                sides.push(side);
            }
        }
        writeln!(formatter, "### {} on {}, {}\n", self.section, self.device, self.unit)?;
        writeln!(formatter, "| workload | {} |", sides.join(" | "))?;
        writeln!(formatter, "|---|{}", "--:|".repeat(sides.len()))?;
        for row in &self.rows {
            let cells: Vec<String> = sides.iter().map(|side| row.cell(side)).collect();
            writeln!(formatter, "| {} | {} |", row.workload, cells.join(" | "))?;
        }
        Ok(())
    }
}

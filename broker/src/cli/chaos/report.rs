//! The result of a chaos run, for people and as JSON.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::ledger::Totals;

#[derive(Serialize)]
pub struct Report {
    pub passed: bool,
    #[serde(flatten)]
    totals: Totals,
    /// From a fault until the queue had a leader and a synchronised mirror again.
    full_copies_seconds: Option<f64>,
    violations: Vec<String>,
}

impl Report {
    pub fn new(totals: Totals, recovery: Option<Duration>, failed_step: Option<anyhow::Error>) -> Self {
        let mut violations = totals.violations();
        violations.extend(failed_step.map(|error| format!("{error:#}")));
        let full_copies_seconds = recovery.map(|time| time.as_secs_f64());
        Self { passed: violations.is_empty(), totals, full_copies_seconds, violations }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals = &self.totals;
        let seconds = |time: f64| format!("{time:.3} s");
        let rows = [
            ("published", totals.published.to_string()),
            ("confirmed", totals.confirmed.to_string()),
            ("nacked", totals.nacked.to_string()),
            ("delivered", totals.delivered.to_string()),
            ("lost", totals.lost.to_string()),
            ("duplicated", totals.duplicated.to_string()),
            ("out of order", totals.out_of_order.to_string()),
            ("unflagged repeats", totals.unflagged_repeats.to_string()),
            ("pause", seconds(totals.pause_seconds)),
            ("back to full copies", self.full_copies_seconds.map_or("never".into(), seconds)),
        ];
        rows.iter().try_for_each(|(label, value)| writeln!(out, "  {label:<20} {value:>9}"))?;
        writeln!(out)?;
        if self.passed {
            writeln!(out, "Every promise held.")?;
        }
        self.violations.iter().try_for_each(|violation| writeln!(out, "FAILED: {violation}"))
    }
}

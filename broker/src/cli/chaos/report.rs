//! The verdict of a chaos run, as text and as JSON.

use std::fmt;

use serde::Serialize;

use super::ledger::{Ledger, Timeline, Totals};
use super::view::Fault;

#[derive(Serialize)]
pub struct Report {
    pub passed: bool,
    #[serde(flatten)]
    totals: Totals,
    /// The longest over all faults.
    full_copies_seconds: Option<f64>,
    pub faults: Vec<Fault>,
    pub violations: Vec<String>,
    pub timeline: Timeline,
}

pub fn seconds(time: Option<f64>) -> String {
    time.map_or("-".into(), |time| format!("{time:.3} s"))
}

impl Report {
    pub fn new(ledger: &Ledger, mut faults: Vec<Fault>, failed_step: Option<anyhow::Error>) -> Self {
        let totals = ledger.totals();
        let mut violations = totals.violations();
        violations.extend(failed_step.map(|error| format!("{error:#}")));
        let mut until = f64::INFINITY;
        for fault in faults.iter_mut().rev() {
            fault.pause_seconds = ledger.longest_pause(fault.at_seconds..until);
            until = fault.at_seconds;
        }
        let full_copies_seconds =
            faults.iter().filter_map(|fault| fault.full_copies_seconds).reduce(f64::max);
        Self {
            passed: violations.is_empty(),
            totals,
            full_copies_seconds,
            faults,
            violations,
            timeline: ledger.timeline.clone(),
        }
    }

    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let totals = &self.totals;
        let mut rows = vec![
            ("published", totals.published.to_string()),
            ("confirmed", totals.confirmed.to_string()),
            ("nacked", totals.nacked.to_string()),
            ("delivered", totals.delivered.to_string()),
            ("lost", totals.lost.to_string()),
            ("duplicated", totals.duplicated.to_string()),
            ("out of order", totals.out_of_order.to_string()),
            ("unflagged repeats", totals.unflagged_repeats.to_string()),
            ("pause", seconds(Some(totals.pause_seconds))),
            ("back to full copies", seconds(self.full_copies_seconds)),
        ];
        if totals.resent > 0 {
            rows.extend([
                ("resent", totals.resent.to_string()),
                ("queued twice", totals.queued_twice.to_string()),
            ]);
        }
        rows
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.faults.len() > 1 {
            writeln!(out, "  {:>9} {:>9} {:>12}  fault", "at", "pause", "full copies")?;
            for Fault { at_seconds, what, pause_seconds, full_copies_seconds } in &self.faults {
                let [at, pause, full] =
                    [Some(*at_seconds), *pause_seconds, *full_copies_seconds].map(seconds);
                writeln!(out, "  {at:>9} {pause:>9} {full:>12}  {what}")?;
            }
            writeln!(out)?;
        }
        self.rows().iter().try_for_each(|(label, value)| writeln!(out, "  {label:<20} {value:>9}"))?;
        writeln!(out)?;
        if self.passed {
            writeln!(out, "Every promise held.")?;
        }
        self.violations.iter().try_for_each(|violation| writeln!(out, "FAILED: {violation}"))
    }
}

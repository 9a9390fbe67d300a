//! A node's figures: their rates, how other nodes ask for them, and their form for Prometheus.

pub mod counters;
pub mod prometheus;
mod rates;
mod surveyor;

pub use rates::{Rated, Rates};
pub use surveyor::{NodeSummary, Question, Surveyor, VhostSummary};

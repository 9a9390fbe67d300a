//! Rates from counters. Pure.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A shorter span would show the bursts in which messages move.
const SHORTEST_SPAN_MS: u64 = 1000;

/// Under the management API's names. Those that begin with `messages` may fall; the others only grow, until
/// they start again from nothing.
pub type Counters = Vec<(&'static str, u64)>;

/// Per second, by the counter's name. Those that stand still are left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rates(BTreeMap<String, f64>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rated<T>(pub T, pub Rates);

impl Rates {
    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, rate)| *self.0.entry(name.clone()).or_default() += rate);
    }

    pub fn details(&self, name: &str) -> Value {
        json!({"rate": (self.0.get(name).unwrap_or(&0.0) * 10.0).round() / 10.0})
    }

    /// Each counter, and beside it `NAME_details`.
    pub fn describe(&self, counters: Counters) -> Value {
        let fields = counters.into_iter().flat_map(|(name, value)| {
            [(name.to_owned(), value.into()), (format!("{name}_details"), self.details(name))]
        });
        Map::from_iter(fields).into()
    }
}

/// The last two samples of many subjects' counters, the newer first.
pub struct Meter<Subject>([(u64, HashMap<Subject, Counters>); 2]);

impl<Subject: Eq + Hash> Meter<Subject> {
    /// At time 0 all counters were 0.
    pub fn new() -> Self {
        Self(Default::default())
    }

    pub fn record(&mut self, now_ms: u64, subjects: impl Iterator<Item = (Subject, Counters)>) {
        let moved = subjects.filter(|(_, counters)| counters.iter().any(|(_, value)| *value > 0));
        self.0.swap(0, 1);
        self.0[0] = (now_ms, moved.collect());
    }

    pub fn rates(&self, now_ms: u64, subject: &Subject, counters: &Counters) -> Rates {
        let [newer, older] = &self.0;
        let (then_ms, sample) = if now_ms >= newer.0 + SHORTEST_SPAN_MS { newer } else { older };
        let seconds = now_ms.saturating_sub(*then_ms).max(SHORTEST_SPAN_MS) as f64 / 1000.0;
        let earlier = sample.get(subject);
        let rates = counters.iter().enumerate().filter_map(|(at, &(name, value))| {
            let then = earlier.and_then(|earlier| earlier.get(at)).map_or(0, |(_, then)| *then);
            let then = if then > value && !name.starts_with("messages") { 0 } else { then };
            (value != then).then(|| (name.to_owned(), (value as f64 - then as f64) / seconds))
        });
        Rates(rates.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_spans_a_second_at_least_and_survives_a_reset() {
        let mut meter = Meter::new();
        let counters = |publish, messages| vec![("publish", publish), ("messages", messages)];
        meter.record(5000, [("q", counters(100, 50))].into_iter());
        meter.record(10_000, [("q", counters(600, 50))].into_iter());
        let rates = |now_ms, subject, now| {
            let rates = meter.rates(now_ms, &subject, &now);
            ["publish", "messages"].map(|name| rates.details(name)["rate"].as_f64().unwrap())
        };
        assert_eq!(rates(10_500, "q", counters(650, 50)), [100.0, 0.0]);
        assert_eq!(rates(12_000, "q", counters(620, 10)), [10.0, -20.0]);
        assert_eq!(rates(12_000, "q", counters(8, 50)), [4.0, 0.0]);
        assert_eq!(rates(12_000, "new", counters(8, 2)), [4.0, 1.0]);
    }
}

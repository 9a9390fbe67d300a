//! The result of a run, for people and as JSON.

use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::QueueType;
use super::workload::Shape;

#[derive(Serialize)]
pub struct Report<'a> {
    pub workload: &'a str,
    pub queue_type: QueueType,
    pub shape: Shape,
    #[serde(flatten)]
    pub figures: Figures,
}

/// Rates are per second. A figure that the workload does not measure is absent.
#[derive(Default, Serialize)]
pub struct Figures {
    pub rate: Option<f64>,
    pub round_rates: Vec<f64>,
    pub fill_rate: Option<f64>,
    pub drain_rate: Option<f64>,
    pub peak_memory_mib: Option<f64>,
    pub declare_seconds: Option<f64>,
    pub confirm_ms: Option<Latency>,
    pub delivery_ms: Option<Latency>,
    pub delivered: Option<u64>,
    /// The load generator's own cost for each delivery, publishing and system calls included.
    pub generator_cpu_us: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Latency {
    pub fn of(nanoseconds: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e6;
        (!nanoseconds.is_empty()).then(|| Self { p50: at(0.5), p99: at(0.99), p999: at(0.999), max: at(1.0) })
    }

    /// The median of each percentile, and the largest maximum.
    pub fn over_rounds(rounds: &[Self]) -> Option<Self> {
        Some(Self {
            p50: median(rounds.iter().map(|round| round.p50))?,
            p99: median(rounds.iter().map(|round| round.p99))?,
            p999: median(rounds.iter().map(|round| round.p999))?,
            max: rounds.iter().map(|round| round.max).reduce(f64::max)?,
        })
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workload, shape, figures, .. } = self;
        let rate =
            |rate: f64| format!("{rate:.0} messages/s, {:.1} MiB/s", rate * shape.size as f64 / 1048576.0);
        let latency = |Latency { p50, p99, p999, max }| {
            format!("p50 {p50:.2}  p99 {p99:.2}  p99.9 {p999:.2}  max {max:.2} ms")
        };
        let rounds = figures.round_rates.iter().map(|rate| format!("{rate:.0}"));
        let rows = [
            ("throughput", figures.rate.map(rate)),
            ("rounds", rounds.reduce(|list, rate| format!("{list}, {rate}"))),
            ("fill", figures.fill_rate.map(rate)),
            ("drain", figures.drain_rate.map(rate)),
            ("peak memory", figures.peak_memory_mib.map(|mib| format!("{mib:.1} MiB"))),
            (
                "declaring",
                figures.declare_seconds.map(|time| format!("{time:.2} s for {} queues", shape.queues)),
            ),
            ("confirm", figures.confirm_ms.map(latency)),
            ("delivery", figures.delivery_ms.map(latency)),
            ("delivered", figures.delivered.map(|count| format!("{count}, none missing or repeated"))),
            ("own cost", figures.generator_cpu_us.map(|cost| format!("{cost:.2} µs of CPU per delivery"))),
        ];
        writeln!(out, "{workload}")?;
        rows.iter()
            .filter_map(|(label, text)| Some((label, text.as_ref()?)))
            .try_for_each(|(label, text)| writeln!(out, "  {label:<12} {text}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_ignores_an_outlier() {
        assert_eq!(median([9.0, 1.0, 2.0].into_iter()), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 3.0].into_iter()), Some(2.5));
        assert_eq!(median([].into_iter()), None);
    }
}

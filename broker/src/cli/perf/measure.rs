//! The phases of each kind of run, and what is timed in them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};

use super::Options;
use super::load::Load;
use super::report::{Figures, Latency, median};
use super::topology::Topology;
use super::workload::Mode;

pub fn run(options: &Options, topology: &Topology<'_>) -> Result<Figures> {
    let declaring = topology.declare()?;
    topology.await_mirrors()?;
    let mut load = Load::new(options, topology)?;
    let cpu_before = cpu_time()?;
    let mut figures = match topology.shape.mode {
        Mode::Sustained => sustained(options, &mut load)?,
        Mode::Backlog => backlog(options, &mut load, topology.shape.messages)?,
        Mode::Declare => {
            return Ok(Figures { declare_seconds: Some(declaring.as_secs_f64()), ..Figures::default() });
        }
    };
    let delivered = load.tally.counts.delivered;
    ensure!(delivered > 0, "no message was delivered");
    figures.delivered = Some(delivered);
    figures.generator_cpu_us = Some((cpu_time()? - cpu_before).as_secs_f64() * 1e6 / delivered as f64);
    load.close()?;
    // A broker that dropped its mirror under load was not doing the work that was asked for.
    topology.await_mirrors()?;
    Ok(figures)
}

fn sustained(options: &Options, load: &mut Load<'_>) -> Result<Figures> {
    load.start_consumers()?;
    load.start_publishers(u64::MAX)?;
    let start = Instant::now();
    load.run_until(|_| start.elapsed() >= options.warm_up)?;

    let (mut rates, mut confirms, mut deliveries) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        load.tally.confirm_latency.reset();
        load.tally.delivery_latency.reset();
        let (start, before) = (Instant::now(), load.tally.completed());
        load.run_until(|_| start.elapsed() >= options.round_time)?;
        rates.push((load.tally.completed() - before) as f64 / start.elapsed().as_secs_f64());
        confirms.extend(Latency::of(&load.tally.confirm_latency));
        deliveries.extend(Latency::of(&load.tally.delivery_latency));
    }
    load.drain()?;
    Ok(Figures {
        rate: median(rates.iter().copied()),
        round_rates: rates,
        confirm_ms: Latency::over_rounds(&confirms),
        delivery_ms: Latency::over_rounds(&deliveries),
        ..Figures::default()
    })
}

fn backlog(options: &Options, load: &mut Load<'_>, messages: u64) -> Result<Figures> {
    let (mut peak_kib, mut sampled) = (largest_anonymous_kib(&options.pids)?, Instant::now());
    load.start_publishers(messages)?;
    let start = Instant::now();
    load.run_until(|load| {
        let full = load.tally.counts.published == messages && load.tally.unconfirmed() == 0;
        if full || sampled.elapsed() > Duration::from_millis(50) {
            peak_kib = peak_kib.max(largest_anonymous_kib(&options.pids).unwrap_or_default());
            sampled = Instant::now();
        }
        full
    })?;
    let fill_rate = messages as f64 / start.elapsed().as_secs_f64();

    let start = Instant::now();
    load.start_consumers()?;
    load.drain()?;
    Ok(Figures {
        fill_rate: Some(fill_rate),
        drain_rate: Some(load.tally.counts.delivered as f64 / start.elapsed().as_secs_f64()),
        peak_memory_mib: peak_kib.map(|kib| kib as f64 / 1024.0),
        confirm_ms: Latency::of(&load.tally.confirm_latency),
        ..Figures::default()
    })
}

fn largest_anonymous_kib(pids: &[u32]) -> Result<Option<u64>> {
    let read = |pid| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?.split_whitespace().next()?.parse().ok()
    };
    pids.iter().try_fold(None, |largest, pid| {
        Ok(largest.max(Some(read(pid).with_context(|| format!("cannot read the memory of process {pid}"))?)))
    })
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

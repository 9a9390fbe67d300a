//! The loop that moves messages.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Options;
use super::clients::{Consumer, Messages, Publisher};
use super::tally::{Counts, Tally};
use super::topology::Topology;
use crate::cli::{client, interrupt};

const SECOND: u64 = 1_000_000_000;
/// The longest that the loop sleeps before it looks at its goal again.
const TICK: Duration = Duration::from_millis(10);

pub struct Load<'a> {
    options: &'a Options,
    topology: &'a Topology<'a>,
    messages: Messages,
    publishers: Vec<Publisher>,
    consumers: Vec<Consumer>,
    pub tally: Tally,
    /// Publishing stops at this count.
    quota: u64,
    /// When publishing began, which is also when the first paced message was due.
    start: Instant,
    shown: (Instant, Counts),
}

impl<'a> Load<'a> {
    pub fn new(options: &'a Options, topology: &'a Topology<'a>) -> Result<Self> {
        Ok(Self {
            options,
            topology,
            messages: Messages::new(topology)?,
            publishers: Vec::new(),
            consumers: Vec::new(),
            tally: Tally::new(topology.shape.copies(), topology.shape.window > 0)?,
            quota: 0,
            start: Instant::now(),
            shown: (Instant::now(), Counts::default()),
        })
    }

    pub fn start_publishers(&mut self, quota: u64) -> Result<()> {
        let publishers =
            (0..self.topology.shape.publishers).map(|index| Publisher::open(self.topology, index));
        self.publishers = publishers.collect::<Result<_>>()?;
        (self.quota, self.start) = (quota, Instant::now());
        self.shown.0 = self.start;
        Ok(())
    }

    pub fn start_consumers(&mut self) -> Result<()> {
        let consumers = (0..self.topology.shape.consumers).map(|index| Consumer::open(self.topology, index));
        self.consumers = consumers.collect::<Result<_>>()?;
        self.run_until(|load| load.consumers.iter().all(|consumer| consumer.starting == 0))
    }

    /// Stops publishing, and fails unless everything is then confirmed, and delivered once.
    pub fn drain(&mut self) -> Result<()> {
        self.quota = 0;
        self.run_until(|load| load.tally.unconfirmed() == 0 && load.tally.undelivered() == 0)?;
        self.tally.check_each_delivered_once()
    }

    pub fn close(self) -> Result<()> {
        self.publishers.into_iter().try_for_each(|publisher| publisher.connection.close())?;
        self.consumers.into_iter().try_for_each(|consumer| consumer.connection.close())
    }

    pub fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) -> Result<()> {
        let mut progress = (Instant::now(), self.tally.counts);
        while !done(self) {
            interrupt::check()?;
            let now = self.turn()?;
            if self.tally.counts != progress.1 {
                progress = (now, self.tally.counts);
            }
            ensure!(
                now - progress.0 < self.options.timeout + Duration::from_nanos(self.due(1).unwrap_or(0)),
                "nothing came for {:?}: {} confirms and {} deliveries are missing",
                self.options.timeout,
                self.tally.unconfirmed(),
                self.tally.undelivered()
            );
            self.show_rates(now);
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<Instant> {
        let idle = self.publish()?;
        let publishers = self.publishers.iter_mut().map(|publisher| &mut publisher.connection);
        client::wait(
            publishers.chain(self.consumers.iter_mut().map(|consumer| &mut consumer.connection)),
            idle,
        )?;
        for index in 0..self.publishers.len() {
            let now = self.now();
            self.publishers[index].receive(&mut self.tally, now).context("publisher")?;
        }
        for index in 0..self.consumers.len() {
            let now = self.now();
            self.consumers[index].receive(&mut self.tally, now).context("consumer")?;
        }
        Ok(Instant::now())
    }

    /// Lets each publisher write once, and tells how long it is until one could write again.
    fn publish(&mut self) -> Result<Duration> {
        let (rate, count) = (self.topology.shape.rate, self.publishers.len());
        // Who goes first varies, or one publisher would take all of a small allowance.
        let first = if count > 1 { rand::random_range(0..count) } else { 0 };
        for index in (first..count).chain(0..first) {
            if self.publishers[index].is_ready() {
                let now = self.now();
                let allowed = self.room().min(due_by(now, rate).saturating_sub(self.tally.counts.published));
                let publisher = &mut self.publishers[index];
                publisher.fill(&self.messages, &mut self.tally, allowed, |number| {
                    due(number, rate).unwrap_or(now)
                });
                publisher.connection.flush().context("publisher")?;
            }
        }
        if self.room() == 0 || !self.publishers.iter().any(Publisher::is_ready) {
            return Ok(TICK);
        }
        let next = self.due(self.tally.counts.published).unwrap_or(0);
        Ok(Duration::from_nanos(next.saturating_sub(self.now())).min(TICK))
    }

    fn room(&self) -> u64 {
        let left = self.quota.saturating_sub(self.tally.counts.published);
        if self.consumers.is_empty() { left } else { left.min(self.tally.room()) }
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    fn due(&self, number: u64) -> Option<u64> {
        due(number, self.topology.shape.rate)
    }

    fn show_rates(&mut self, now: Instant) {
        let ((then, before), counts) = (self.shown, self.tally.counts);
        let seconds = (now - then).as_secs_f64();
        if self.options.json || seconds < 1.0 {
            return;
        }
        eprintln!(
            "{:4.0} s  published {:8.0}/s  confirmed {:8.0}/s  delivered {:8.0}/s  undelivered {}",
            (now - self.start).as_secs_f64(),
            (counts.published - before.published) as f64 / seconds,
            (counts.confirmed - before.confirmed) as f64 / seconds,
            (counts.delivered - before.delivered) as f64 / seconds,
            self.tally.undelivered(),
        );
        self.shown = (now, counts);
    }
}

/// When a paced message is due. Timing it from then charges a stall to every message that it delays.
fn due(number: u64, rate: u64) -> Option<u64> {
    (rate > 0).then(|| (u128::from(number) * u128::from(SECOND)).div_ceil(rate.into()) as u64)
}

/// How many messages are due by `now`.
fn due_by(now: u64, rate: u64) -> u64 {
    if rate == 0 { u64::MAX } else { (u128::from(now) * u128::from(rate) / u128::from(SECOND) + 1) as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paced_message_is_released_exactly_when_due() {
        for (number, rate) in [(1, 3), (7, 5000), (123_456_789, 70_001)] {
            let time = due(number, rate).unwrap();
            assert_eq!((due_by(time - 1, rate), due_by(time, rate)), (number, number + 1));
        }
    }
}

//! The counts and latencies of a run. Times are nanoseconds since its start.

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;

pub const STAMP_SIZE: usize = 16;
/// Publishers wait at this many outstanding deliveries, so that a rate is one the broker can sustain.
const UNDELIVERED_LIMIT: u64 = 50_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub published: u64,
    pub confirmed: u64,
    pub delivered: u64,
}

pub struct Tally {
    pub counts: Counts,
    pub confirm_latency: Histogram<u64>,
    pub delivery_latency: Histogram<u64>,
    copies: u64,
    confirms: bool,
    /// Publishes add and deliveries subtract, so that a repeat cannot hide a loss.
    balance: u64,
}

impl Tally {
    pub fn new(copies: u64, confirms: bool) -> Result<Self> {
        let histogram = Histogram::new_with_max(1 << 42, 3)?;
        let (confirm_latency, delivery_latency) = (histogram.clone(), histogram);
        Ok(Self {
            counts: Counts::default(),
            confirm_latency,
            delivery_latency,
            copies,
            confirms,
            balance: 0,
        })
    }

    /// Counts a publish, and gives the bytes that its body starts with.
    pub fn publish(&mut self, due: u64) -> [u8; STAMP_SIZE] {
        self.counts.published += 1;
        let number = self.counts.published;
        self.balance = self.balance.wrapping_add(fingerprint(number).wrapping_mul(self.copies));
        (u128::from(number) << 64 | u128::from(due)).to_le_bytes()
    }

    pub fn confirm(&mut self, due: u64, now: u64) {
        self.counts.confirmed += 1;
        self.confirm_latency.saturating_record(now.saturating_sub(due));
    }

    pub fn deliver(&mut self, body: &[u8], now: u64) -> Result<()> {
        let stamp = u128::from_le_bytes(*body.first_chunk().context("a body came back cut short")?);
        self.counts.delivered += 1;
        self.balance = self.balance.wrapping_sub(fingerprint((stamp >> 64) as u64));
        self.delivery_latency.saturating_record(now.saturating_sub(stamp as u64));
        Ok(())
    }

    pub fn unconfirmed(&self) -> u64 {
        if self.confirms { self.counts.published - self.counts.confirmed } else { 0 }
    }

    pub fn undelivered(&self) -> u64 {
        (self.counts.published * self.copies).saturating_sub(self.counts.delivered)
    }

    /// How many more may be published before consumers have to catch up.
    pub fn room(&self) -> u64 {
        UNDELIVERED_LIMIT.saturating_sub(self.undelivered()).div_ceil(self.copies)
    }

    /// Deliveries, as far as confirms have kept up with them.
    pub fn completed(&self) -> u64 {
        self.counts.delivered.min((self.counts.published - self.unconfirmed()) * self.copies)
    }

    pub fn check_each_delivered_once(&self) -> Result<()> {
        let (expected, delivered) = (self.counts.published * self.copies, self.counts.delivered);
        ensure!(delivered == expected, "expected {expected} deliveries, but {delivered} came");
        ensure!(self.balance == 0, "some messages are missing, and others came twice or damaged");
        Ok(())
    }
}

/// Not linear, or repeats of 1 and 4 would make up for the loss of 2 and 3.
fn fingerprint(number: u64) -> u64 {
    let mixed = number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 29).wrapping_mul(mixed | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_do_not_make_up_for_losses() {
        let check = |order: &[usize]| {
            let mut tally = Tally::new(1, false).unwrap();
            let stamps = [0; 4].map(|due| tally.publish(due));
            order.iter().for_each(|&index| tally.deliver(&stamps[index], 0).unwrap());
            tally.check_each_delivered_once().is_ok()
        };
        assert!(check(&[3, 1, 2, 0]));
        assert!(!check(&[0, 1, 2]));
        assert!(!check(&[0, 0, 3, 3]));
    }

    #[test]
    fn only_what_is_both_confirmed_and_delivered_counts() {
        let mut tally = Tally::new(2, true).unwrap();
        let stamp = tally.publish(0);
        tally.deliver(&stamp, 1).unwrap();
        assert_eq!(tally.completed(), 0);
        tally.confirm(0, 1);
        assert_eq!((tally.completed(), tally.undelivered()), (1, 1));
    }

    #[test]
    fn publishers_wait_for_consumers() {
        let mut tally = Tally::new(100, false).unwrap();
        let stamps: Vec<_> = (0..tally.room()).map(|_| tally.publish(0)).collect();
        assert_eq!((stamps.len(), tally.room()), (500, 0));
    }
}

//! Bounds what all of a node's publishers together have under way. Each connection reports once a turn.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The unconfirmed bytes at which a connection's socket is no longer read.
const WIDE_WINDOW_BYTES: usize = 8 << 20;
/// The same once the budget is spent. Everybody keeps moving, whoever has spent it.
pub const NARROW_WINDOW_BYTES: usize = 16 << 10;
/// A message counts as large once this much of it has come.
pub const LARGE_BYTES: usize = 1 << 20;

pub struct Budget {
    /// For each of the two sums.
    limit: usize,
    unconfirmed: AtomicUsize,
    unfinished: AtomicUsize,
    /// Past the limit, large messages are received one at a time.
    turn: Arc<Semaphore>,
}

/// One connection's part.
pub struct Share {
    budget: Arc<Budget>,
    unconfirmed: usize,
    unfinished: usize,
    turn: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub fn new(memory_watermark: u64) -> Arc<Self> {
        let limit = (memory_watermark / 16).clamp(4 << 20, 256 << 20) as usize;
        Arc::new(Self { limit, unconfirmed: 0.into(), unfinished: 0.into(), turn: Semaphore::new(1).into() })
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { budget: self.clone(), unconfirmed: 0, unfinished: 0, turn: None }
    }

    pub fn window(&self) -> usize {
        if self.unconfirmed.load(Relaxed) < self.limit { WIDE_WINDOW_BYTES } else { NARROW_WINDOW_BYTES }
    }
}

impl Share {
    /// `unfinished` are the bytes of messages that have not come whole yet.
    pub fn report(&mut self, unconfirmed: usize, unfinished: usize) {
        for (sum, known, now) in [
            (&self.budget.unconfirmed, &mut self.unconfirmed, unconfirmed),
            (
                &self.budget.unfinished,
                &mut self.unfinished,
                if unfinished < LARGE_BYTES { 0 } else { unfinished },
            ),
        ] {
            if *known != now {
                sum.fetch_add(now.wrapping_sub(std::mem::replace(known, now)), Relaxed);
            }
        }
        if self.unfinished == 0 {
            self.turn = None;
        }
    }

    pub fn needs_turn(&self) -> bool {
        self.unfinished > 0
            && self.turn.is_none()
            && self.budget.unfinished.load(Relaxed) >= self.budget.limit
    }

    /// Safe to cancel.
    pub async fn take_turn(&mut self) {
        self.turn = self.budget.turn.clone().acquire_owned().await.ok();
    }

    pub fn give_up_turn(&mut self) {
        self.turn = None;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.report(0, 0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn window_is_narrow_for_all_while_the_sum_is_past_the_limit() {
        let budget = Budget::new(64 << 20);
        let (mut first, mut second) = (budget.share(), budget.share());
        first.report(3 << 20, 0);
        assert_eq!(budget.window(), WIDE_WINDOW_BYTES);
        second.report(2 << 20, 0);
        assert_eq!(budget.window(), NARROW_WINDOW_BYTES);
        drop(first);
        assert_eq!(budget.window(), WIDE_WINDOW_BYTES);
    }

    #[test]
    fn large_messages_take_turns_and_small_ones_never_wait() {
        let budget = Budget::new(64 << 20);
        let (mut first, mut second, mut small) = (budget.share(), budget.share(), budget.share());
        first.report(0, 3 << 20);
        assert!(!first.needs_turn());
        second.report(0, 3 << 20);
        small.report(0, 1000);
        assert!(first.needs_turn() && !small.needs_turn());
        first.take_turn().now_or_never().unwrap();
        assert!(!first.needs_turn() && second.take_turn().now_or_never().is_none());
        first.report(3 << 20, 0);
        assert!(second.take_turn().now_or_never().is_some());
    }
}

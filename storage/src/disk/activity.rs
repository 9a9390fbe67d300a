//! Whether the journal is using the disk, for work that can wait until it is not.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

/// Outlasts the wait before acks are synced.
const BUSY_AFTER_A_CALL: Duration = Duration::from_millis(250);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<Calls>>);

#[derive(Default)]
struct Calls {
    under_way: usize,
    last_ended: Option<Instant>,
}

impl Activity {
    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.0.lock().expect("a panic stops the node")
    }

    pub fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        self.calls().under_way += 1;
        let outcome = call();
        let mut calls = self.calls();
        (calls.under_way, calls.last_ended) = (calls.under_way - 1, Some(Instant::now()));
        outcome
    }

    fn is_busy(&self) -> bool {
        let calls = self.calls();
        calls.under_way > 0 || calls.last_ended.is_some_and(|at| at.elapsed() < BUSY_AFTER_A_CALL)
    }

    /// Returns after `longest`, or as soon as the disk is idle.
    pub fn give_way(&self, longest: Duration) {
        let began = Instant::now();
        while let Some(left) = longest.checked_sub(began.elapsed()).filter(|_| self.is_busy()) {
            std::thread::sleep(left.min(CHECK_INTERVAL));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_way_throughout_a_stalled_call_and_only_briefly_after_it() {
        let (activity, began) = (Activity::default(), Instant::now());
        activity.during(|| activity.give_way(2 * BUSY_AFTER_A_CALL));
        assert!(began.elapsed() >= 2 * BUSY_AFTER_A_CALL);
        activity.give_way(Duration::from_secs(60));
        assert!((3 * BUSY_AFTER_A_CALL..Duration::from_secs(60)).contains(&began.elapsed()));
    }
}

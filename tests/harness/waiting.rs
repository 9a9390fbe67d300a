//! Every wait has a limit, so that a test fails where it is stuck.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// Far more than anything takes in a debug build on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(PATIENCE, what, holds);
}

#[track_caller]
pub fn eventually_within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// For what must not happen.
#[track_caller]
pub fn throughout(period: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < period {
        assert!(holds(), "after {:?} it was no longer true that {what}", start.elapsed());
        thread::sleep(POLL_INTERVAL);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub trait Wait: Future + Sized {
    #[track_caller]
    fn wait(self) -> Self::Output {
        self.wait_for(PATIENCE).expect("no answer in time")
    }

    fn wait_for(self, limit: Duration) -> Option<Self::Output> {
        let (mut future, start) = (pin!(self), Instant::now());
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            thread::park_timeout(limit.checked_sub(start.elapsed())?);
        }
    }
}

impl<F: Future> Wait for F {}

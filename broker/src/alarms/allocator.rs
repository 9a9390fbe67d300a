//! The allocator returns freed memory to the system only when it is next busy. A blocked node is idle, so
//! its alarm would never clear.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::runtime::Handle;

static REQUESTS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static SERVED: Cell<u64> = const { Cell::new(0) };
}

/// Each thread has pages of its own, which only it can give up: the others follow in `before_sleep`.
pub fn return_free_memory(runtime: &Handle) {
    REQUESTS.fetch_add(1, Relaxed);
    // A worker that finds a task wakes the next, so these reach the ones that would sleep on.
    for _ in 0..runtime.metrics().num_workers() {
        runtime.spawn(async { std::thread::sleep(Duration::from_micros(200)) });
    }
    before_sleep();
}

/// For a worker thread that has run out of work.
pub fn before_sleep() {
    let requests = REQUESTS.load(Relaxed);
    if SERVED.replace(requests) != requests {
        #[allow(unsafe_code, reason = "the call takes no pointer, and any thread may make it at any time")]
        unsafe {
            libmimalloc_sys::mi_collect(true);
        }
    }
}

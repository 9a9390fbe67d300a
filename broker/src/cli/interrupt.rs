//! Ctrl-C for commands that have something to clean up, and waits that give way to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Turns a request to stop into a flag. A second Ctrl-C ends the process at once.
pub fn catch() -> Result<()> {
    signal_hook::flag::register_conditional_default(SIGINT, REQUESTED.clone())?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, REQUESTED.clone())?;
    }
    Ok(())
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

pub fn check() -> Result<()> {
    ensure!(!requested(), "interrupted");
    Ok(())
}

/// Polls until `attempt` gives `Ok(Ok(_))`. An inner error is what a time-out reports; an outer one
/// ends the wait at once.
pub fn wait_for<T>(what: &str, limit: Duration, mut attempt: impl FnMut() -> Result<Result<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        check()?;
        match attempt()? {
            Ok(value) => return Ok(value),
            Err(cause) if start.elapsed() > limit => bail!("waited {limit:?} for {what}: {cause:#}"),
            // Fine at first, for timing a failover; coarser later, to spare a busy broker.
            Err(_) => std::thread::sleep((start.elapsed() / 20).max(Duration::from_millis(10))),
        }
    }
}

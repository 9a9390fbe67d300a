//! What the director, the clients and the watch on the queue's copies all need to know.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::nodes::Nodes;
use crate::cli::endpoint::Endpoint;
use crate::cli::management::Management;

const POLL: Duration = Duration::from_millis(10);
const HTTP_PATIENCE: Duration = Duration::from_secs(3);

pub struct View {
    pub start: Instant,
    pub queue: String,
    pub names: Vec<String>,
    pub endpoints: Vec<(Endpoint, Endpoint)>,
    status: Mutex<Status>,
}

#[derive(Default)]
pub struct Status {
    /// No fault is on the node, so it can be asked and can hold a copy.
    pub sound: Vec<bool>,
    /// Clients on the node can expect to be served.
    pub serving: Vec<bool>,
    /// As many as the queue had before the first fault.
    pub full_copies: usize,
    /// The queue has its standing backlog.
    pub filled: bool,
    pub faults: Vec<Fault>,
    pub over: bool,
}

#[derive(Clone, Serialize)]
pub struct Fault {
    pub at_seconds: f64,
    pub what: String,
    /// The longest gap between confirms through a node that it did not hit. `None` if it hit all.
    pub pause_seconds: Option<f64>,
    pub full_copies_seconds: Option<f64>,
}

impl View {
    pub fn new(nodes: &Nodes) -> Self {
        let count = nodes.names.len();
        let status = Status { sound: vec![true; count], serving: vec![false; count], ..Status::default() };
        Self {
            start: Instant::now(),
            queue: format!("leveret-chaos-{:08x}", rand::random::<u32>()),
            names: nodes.names.clone(),
            endpoints: nodes.endpoints.clone(),
            status: Mutex::new(status),
        }
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn vhost(&self) -> &str {
        self.endpoints[0].0.vhost()
    }

    pub fn management(&self, node: usize) -> Management {
        let mut management = Management::new(&self.endpoints[node].1);
        management.timeout = HTTP_PATIENCE;
        management
    }

    /// Prefers a node that has had no recent fault.
    pub fn any_management(&self) -> Result<Management> {
        let status = self.status();
        let sound = (0..self.names.len()).filter(|node| status.sound[*node]);
        Ok(self.management(sound.min_by_key(|node| !status.serving[*node]).context("every node is out")?))
    }

    pub fn index_of(&self, name: &str) -> Result<usize> {
        let found = self.names.iter().position(|known| known == name);
        found.with_context(|| format!("the cluster has a node '{name}', which the script does not list"))
    }

    /// The leader, and then the mirrors in sync.
    pub fn copies(&self) -> Result<Vec<usize>> {
        let copies = self.any_management()?.copies(self.vhost(), &self.queue)?;
        std::iter::once(&copies.leader).chain(&copies.mirrors).map(|name| self.index_of(name)).collect()
    }

    /// Fails unless there are at least `count`, all on sound nodes.
    pub fn whole_copies(&self, count: usize) -> Result<Vec<usize>> {
        let (copies, status) = (self.copies()?, self.status());
        let names: Vec<_> = copies.iter().map(|node| &self.names[*node]).collect();
        ensure!(
            copies.len() >= count && copies.iter().all(|node| status.sound[*node]),
            "the copies in sync are {names:?}"
        );
        Ok(copies)
    }

    /// Times each fault's recovery, until the run is over.
    pub fn watch_copies(&self) {
        while !self.status().over {
            let (known, wanted, pending) = {
                let status = self.status();
                let pending = status.faults.last().is_some_and(|fault| fault.full_copies_seconds.is_none());
                (status.faults.len(), status.full_copies, pending)
            };
            if pending && self.whole_copies(wanted).is_ok() {
                self.note_recovery(known);
            }
            std::thread::sleep(POLL);
        }
    }

    /// The queue has been seen whole since the first `count` faults.
    pub fn note_recovery(&self, count: usize) {
        let now = self.start.elapsed().as_secs_f64();
        for fault in &mut self.status().faults[..count] {
            fault.full_copies_seconds.get_or_insert(now - fault.at_seconds);
        }
    }
}

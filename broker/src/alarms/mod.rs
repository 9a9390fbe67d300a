//! Memory and disk alarms. One on any node blocks the publishers of all.

pub mod allocator;
mod gauges;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use leveret_cluster::Cluster;
use leveret_proto::NodeId;
use serde::{Deserialize, Serialize};
use tokio::{runtime::Handle, sync::watch};
use tracing::warn;

use crate::{
    lock,
    queries::{self, Query},
};

const MEASURE_EVERY: Duration = Duration::from_millis(100);
const REPEAT_EVERY: Duration = Duration::from_millis(500);
/// Unless it is repeated, so that a node that is down blocks nobody.
const REMOTE_ALARM_LASTS: Duration = Duration::from_secs(3);
/// RabbitMQ assumes the same where it cannot tell.
const ASSUMED_MEMORY: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Watermark {
    /// A multiple of the node's memory, for disk space too.
    Relative(f64),
    Absolute(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Watermarks {
    pub memory: Watermark,
    pub disk: Watermark,
    /// Stands in for the memory of the machine or the control group.
    pub memory_total: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Raised {
    pub memory: bool,
    pub disk: bool,
}

/// This node's figures in bytes, under the names of RabbitMQ's management API.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Resources {
    pub mem_used: u64,
    pub mem_limit: u64,
    pub mem_total: u64,
    pub mem_alarm: bool,
    pub disk_free: u64,
    pub disk_free_limit: u64,
    pub disk_free_alarm: bool,
    pub vm_memory_high_watermark: Watermark,
}

pub struct Alarms {
    data_dir: PathBuf,
    ledger: Mutex<Ledger>,
    own: watch::Sender<Raised>,
    anywhere: watch::Sender<Raised>,
}

struct Ledger {
    resources: Resources,
    disk: Watermark,
    remote: BTreeMap<NodeId, (Raised, Instant)>,
}

impl Default for Watermarks {
    fn default() -> Self {
        Self { memory: Watermark::Relative(0.4), disk: Watermark::Absolute(50_000_000), memory_total: None }
    }
}

impl Watermark {
    fn bytes(self, memory_total: u64) -> u64 {
        match self {
            Self::Relative(share) => (share * memory_total as f64) as u64,
            Self::Absolute(bytes) => bytes,
        }
    }
}

impl Raised {
    pub fn any(self) -> bool {
        self.memory || self.disk
    }

    /// For `connection.blocked`.
    pub fn reason(self) -> &'static str {
        match (self.memory, self.disk) {
            (true, true) => "low on disk & memory",
            (true, false) => "low on memory",
            _ => "low on disk",
        }
    }
}

impl Alarms {
    pub fn new(watermarks: Watermarks, data_dir: PathBuf) -> Self {
        let resources = Resources {
            mem_used: 0,
            mem_limit: 0,
            mem_total: watermarks.memory_total.or_else(gauges::memory_total).unwrap_or(ASSUMED_MEMORY),
            mem_alarm: false,
            disk_free: u64::MAX,
            disk_free_limit: 0,
            disk_free_alarm: false,
            vm_memory_high_watermark: watermarks.memory,
        };
        let ledger = Mutex::new(Ledger { resources, disk: watermarks.disk, remote: BTreeMap::new() });
        let alarms = Self { data_dir, ledger, own: Default::default(), anywhere: Default::default() };
        alarms.measure();
        alarms
    }

    pub fn resources(&self) -> Resources {
        lock(&self.ledger).resources
    }

    /// Takes effect before it returns, and lasts until the process ends.
    pub fn set_memory_watermark(&self, watermark: Watermark) {
        self.revise(|ledger| ledger.resources.vm_memory_high_watermark = watermark);
    }

    /// Takes effect before it returns, and lasts until the process ends.
    pub fn set_disk_free_limit(&self, limit: Watermark) {
        self.revise(|ledger| ledger.disk = limit);
    }

    /// On this node or on another that runs.
    pub fn anywhere(&self) -> watch::Receiver<Raised> {
        self.anywhere.subscribe()
    }

    pub fn hear(&self, node: NodeId, raised: Raised) {
        self.revise(|ledger| _ = ledger.remote.insert(node, (raised, Instant::now())));
    }

    /// Tells the other nodes of every change, and again and again while an alarm lasts.
    pub async fn spread(self: Arc<Self>, cluster: Cluster) {
        let mut own = self.own.subscribe();
        loop {
            let raised = *own.borrow_and_update();
            queries::ask_others::<()>(&cluster, &Query::Alarms(cluster.node, raised), REPEAT_EVERY).await;
            tokio::select! {
                _ = own.changed() => {}
                () = tokio::time::sleep(REPEAT_EVERY), if raised.any() => {}
            }
        }
    }

    /// Never returns, and may hang with the disk: give it a thread.
    pub fn keep_measuring(&self, runtime: &Handle) {
        loop {
            std::thread::sleep(MEASURE_EVERY);
            if self.resources().mem_alarm {
                allocator::return_free_memory(runtime);
            }
            self.measure();
        }
    }

    /// A gauge that cannot be read, as for want of a descriptor, keeps its last value.
    fn measure(&self) {
        let (used, free) = (gauges::memory_used(), gauges::disk_free(&self.data_dir));
        self.revise(|Ledger { resources, .. }| {
            resources.mem_used = used.unwrap_or(resources.mem_used);
            resources.disk_free = free.unwrap_or(resources.disk_free);
        });
    }

    fn revise(&self, change: impl FnOnce(&mut Ledger)) {
        let ledger = &mut *lock(&self.ledger);
        change(ledger);
        let now = &mut ledger.resources;
        now.mem_limit = now.vm_memory_high_watermark.bytes(now.mem_total).min(now.mem_total);
        now.disk_free_limit = ledger.disk.bytes(now.mem_total);
        let own = Raised { memory: now.mem_used >= now.mem_limit, disk: now.disk_free < now.disk_free_limit };
        let news = |raised| if raised { "set: publishers are blocked" } else { "cleared" };
        if std::mem::replace(&mut now.mem_alarm, own.memory) != own.memory {
            warn!(used = now.mem_used, limit = now.mem_limit, "memory alarm {}", news(own.memory));
        }
        if std::mem::replace(&mut now.disk_free_alarm, own.disk) != own.disk {
            warn!(free = now.disk_free, limit = now.disk_free_limit, "disk alarm {}", news(own.disk));
        }
        ledger.remote.retain(|_, (raised, heard)| raised.any() && heard.elapsed() < REMOTE_ALARM_LASTS);
        let anywhere = ledger.remote.values().fold(own, |sum, (other, _)| Raised {
            memory: sum.memory || other.memory,
            disk: sum.disk || other.disk,
        });
        for (sender, raised) in [(&self.own, own), (&self.anywhere, anywhere)] {
            sender.send_if_modified(|known| std::mem::replace(known, raised) != raised);
        }
    }
}

//! Answers for this node, and asks the others.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::join_all;
use leveret_cluster::Cluster;
use leveret_cluster::figures::{QueueReport, Vitals};
use leveret_cluster::metadata::state::{Churn, Name};
use leveret_proto::{NodeId, QueueId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::counters;
use super::rates::{Counters, Meter, Rated, Rates};
use crate::alarms::{Alarms, Resources};
use crate::queries::{self, Query, encode};
use crate::registry::{ChannelInfo, ConnectionInfo, Registry, Totals};
use crate::{lock, paced};

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
/// A frozen node is given up sooner: as soon as the cluster takes it to be down.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// Gives a `NodeSummary`.
    Summary,
    /// Gives a `Rated<QueueReport>` for each of these, or of all, that the node leads.
    Queues(Option<HashSet<QueueId>>),
    /// Gives `Rated<ConnectionInfo>`s.
    Connections,
    /// Gives `Rated<ChannelInfo>`s.
    Channels,
    /// Gives `ConsumerInfo`s, of one queue or of all.
    Consumers(Option<(Name, Name)>),
    /// Closes connections by name.
    Close { names: HashSet<String>, reason: String },
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Node,
    Vhost(Name),
    Queue(QueueId),
    /// A connection or a channel.
    Client(String),
}

/// A vhost's clients on one node, and its queues that the node leads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VhostSummary {
    pub clients: Totals,
    pub queues: u64,
    pub ready: u64,
    pub unacked: u64,
    pub retrying: u64,
    pub rates: Rates,
}

#[derive(Serialize, Deserialize)]
pub struct NodeSummary {
    pub version: String,
    pub pid: u32,
    pub uptime_ms: u64,
    pub processors: usize,
    pub descriptors: Option<u64>,
    pub descriptor_limit: Option<u64>,
    pub resources: Resources,
    pub listeners: Vec<(String, SocketAddr)>,
    pub vitals: Vitals,
    pub churn: Rated<Churn>,
    pub vhosts: BTreeMap<Name, VhostSummary>,
}

impl VhostSummary {
    pub fn add(&mut self, other: &Self) {
        self.clients += other.clients;
        self.queues += other.queues;
        self.ready += other.ready;
        self.unacked += other.unacked;
        self.retrying += other.retrying;
        self.rates.add(&other.rates);
    }

    pub fn sum<'a>(summaries: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        summaries.into_iter().for_each(|summary| sum.add(summary));
        sum
    }

    pub fn lengths(&self) -> Counters {
        counters::lengths(self.ready, self.unacked, self.retrying)
    }

    fn counters(&self) -> Counters {
        let clients = &self.clients;
        let octets = counters::octets(clients.recv_oct, clients.send_oct);
        [self.lengths(), counters::messages(&clients.messages), counters::client_churn(clients), octets]
            .concat()
    }
}

fn of_queue(report: &QueueReport) -> (Subject, Counters) {
    let counters = [
        counters::lengths(report.ready, report.unacked, report.retrying),
        counters::queue_traffic(&report.traffic),
    ];
    (Subject::Queue(report.queue), counters.concat())
}

fn of_connection(ConnectionInfo { name, traffic, .. }: &ConnectionInfo) -> (Subject, Counters) {
    (Subject::Client(name.clone()), counters::octets(traffic.recv_oct, traffic.send_oct))
}

fn of_channel(channel: &ChannelInfo) -> (Subject, Counters) {
    (Subject::Client(channel.name.clone()), counters::messages(&channel.figures.message_stats))
}

pub struct Surveyor {
    cluster: Cluster,
    registry: Arc<Registry>,
    alarms: Arc<Alarms>,
    listeners: Arc<[(&'static str, SocketAddr)]>,
    started: Instant,
    meter: Mutex<Meter<Subject>>,
}

impl Surveyor {
    pub fn new(
        cluster: Cluster,
        registry: Arc<Registry>,
        alarms: Arc<Alarms>,
        listeners: Arc<[(&'static str, SocketAddr)]>,
    ) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            registry,
            alarms,
            listeners,
            started: Instant::now(),
            meter: Meter::new().into(),
        })
    }

    fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// Never returns.
    pub async fn keep_sampling(self: Arc<Self>) {
        self.cluster.metadata.wait_for_lease().await;
        loop {
            let reports = self.cluster.queue_reports().await;
            let (connections, channels) = (self.registry.connections(), self.registry.channels());
            let vhosts = self
                .vhosts(&reports)
                .into_iter()
                .map(|(name, vhost)| (Subject::Vhost(name), vhost.counters()));
            let subjects = (reports.iter().map(of_queue))
                .chain(connections.iter().map(of_connection))
                .chain(channels.iter().map(of_channel))
                .chain(vhosts)
                .chain([(Subject::Node, counters::queue_churn(self.churn()))]);
            lock(&self.meter).record(self.now_ms(), subjects);
            drop((reports, connections, channels));
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    }

    fn churn(&self) -> Churn {
        self.cluster.metadata.state().churn.get(&self.cluster.node).copied().unwrap_or_default()
    }

    fn vhosts(&self, reports: &[QueueReport]) -> BTreeMap<Name, VhostSummary> {
        let (state, mut vhosts) = (self.cluster.metadata.state(), BTreeMap::<_, VhostSummary>::new());
        for (name, clients) in self.registry.totals_by_vhost() {
            vhosts.entry(name).or_default().clients = clients;
        }
        for (report, queue) in
            reports.iter().filter_map(|report| Some((report, state.queues.get(&report.queue)?)))
        {
            if queue.settings.delays_for.is_some() {
                continue;
            }
            let vhost = vhosts.entry(queue.vhost.clone()).or_default();
            vhost.queues += 1;
            vhost.ready += report.ready;
            vhost.unacked += report.unacked;
            vhost.retrying += report.retrying;
        }
        vhosts
    }

    fn encode_rated<T: Serialize>(
        &self,
        items: Vec<T>,
        counters_of: fn(&T) -> (Subject, Counters),
    ) -> bytes::Bytes {
        paced(items.len(), || {
            let (meter, now_ms) = (lock(&self.meter), self.now_ms());
            let rate = |item| {
                let (subject, counters) = counters_of(&item);
                Rated(item, meter.rates(now_ms, &subject, &counters))
            };
            let rated: Vec<_> = items.into_iter().map(rate).collect();
            drop(meter);
            encode(&rated)
        })
    }

    pub fn summarise(&self, reports: &[QueueReport]) -> NodeSummary {
        let (mut vhosts, churn, uptime_ms) = (self.vhosts(reports), self.churn(), self.now_ms());
        let descriptors = std::fs::read_dir("/dev/fd").ok().map(|entries| entries.count() as u64);
        let meter = lock(&self.meter);
        for (name, vhost) in &mut vhosts {
            vhost.rates = meter.rates(uptime_ms, &Subject::Vhost(name.clone()), &vhost.counters());
        }
        NodeSummary {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            uptime_ms,
            processors: tokio::runtime::Handle::current().metrics().num_workers(),
            descriptors,
            descriptor_limit: rustix::process::getrlimit(rustix::process::Resource::Nofile).current,
            resources: self.alarms.resources(),
            listeners: self
                .listeners
                .iter()
                .map(|(protocol, address)| (protocol.to_string(), *address))
                .collect(),
            vitals: self.cluster.vitals(),
            churn: Rated(churn, meter.rates(uptime_ms, &Subject::Node, &counters::queue_churn(churn))),
            vhosts,
        }
    }

    pub async fn answer(&self, question: Question) -> bytes::Bytes {
        match question {
            Question::Summary => encode(&self.summarise(&self.cluster.queue_reports().await)),
            Question::Queues(only) => {
                let mut reports = self.cluster.queue_reports().await;
                reports.retain(|report| only.as_ref().is_none_or(|only| only.contains(&report.queue)));
                self.encode_rated(reports, of_queue)
            }
            Question::Connections => self.encode_rated(self.registry.connections(), of_connection),
            Question::Channels => self.encode_rated(self.registry.channels(), of_channel),
            Question::Consumers(only) => {
                let mut consumers = self.registry.consumers();
                if let Some((vhost, name)) = only {
                    consumers.retain(|consumer| {
                        consumer.terms.queue.vhost == vhost && consumer.terms.queue.name == name
                    });
                }
                paced(consumers.len(), || encode(&consumers))
            }
            Question::Close { names, reason } => {
                encode(&self.registry.close(&reason, |connection| names.contains(&connection.name)))
            }
        }
    }

    /// The answers of those nodes that are up and answer in time.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        nodes: impl IntoIterator<Item = NodeId>,
        question: &Question,
    ) -> BTreeMap<NodeId, T> {
        let (metadata, query) = (&self.cluster.metadata, &Query::Figures(question.clone()));
        let asking = nodes.into_iter().map(|node| async move {
            let mut changed = metadata.roster_changed();
            let is_down = async { while metadata.state().is_up(node) && changed.changed().await.is_ok() {} };
            let answer = tokio::select! {
                biased;
                () = is_down => return None,
                answer = queries::ask(&self.cluster, node, query, PATIENCE) => answer,
            };
            Some((node, answer?))
        });
        join_all(asking).await.into_iter().flatten().collect()
    }

    pub async fn ask_all<T: DeserializeOwned>(&self, question: &Question) -> BTreeMap<NodeId, T> {
        self.ask(Vec::from_iter(self.cluster.metadata.state().members.keys().copied()), question).await
    }
}

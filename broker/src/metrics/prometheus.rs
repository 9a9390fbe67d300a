//! Metrics under the names of RabbitMQ's Prometheus plugin, and Leveret's own. Each node reports only what it
//! serves or leads, so a sum over the nodes is the cluster's figure.

use leveret_cluster::figures::QueueReport;
use leveret_cluster::metadata::state::{Queue, State};
use prometheus::TextEncoder;
use prometheus::proto::{self, Counter, Gauge, LabelPair, MetricFamily, MetricType};

use super::NodeSummary;
use crate::definitions::RABBITMQ_VERSION;
use crate::node::Node;
use crate::registry::Totals;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A name, which ends in `_total` for a counter; its help; and how it is read.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const OF_CLIENTS: &[Metric<Totals>] = &[
    ("rabbitmq_connections", "Open connections", |all| all.connections),
    ("rabbitmq_connections_opened_total", "Connections opened", Totals::connections_opened),
    ("rabbitmq_connections_closed_total", "Connections closed", |all| all.connections_closed),
    ("rabbitmq_connection_incoming_bytes_total", "Bytes from clients", |all| all.recv_oct),
    ("rabbitmq_connection_outgoing_bytes_total", "Bytes to clients", |all| all.send_oct),
    ("rabbitmq_process_open_tcp_sockets", "Sockets of AMQP clients", |all| all.connections),
    ("rabbitmq_channels", "Open channels", |all| all.channels),
    ("rabbitmq_channels_opened_total", "Channels opened", Totals::channels_opened),
    ("rabbitmq_channels_closed_total", "Channels closed", |all| all.channels_closed),
    ("rabbitmq_consumers", "Consumers", |all| all.consumers),
    ("rabbitmq_channel_consumers", "Consumers", |all| all.consumers),
    ("rabbitmq_channel_messages_published_total", "Messages published", |all| all.messages.publish),
];

/// These have the label `protocol`.
#[rustfmt::skip]
const OF_MESSAGES: &[Metric<Totals>] = &[
    ("rabbitmq_global_publishers", "Channels that have published", |all| all.publishers),
    ("rabbitmq_global_consumers", "Consumers", |all| all.consumers),
    ("rabbitmq_global_messages_received_total", "Messages from publishers", |all| all.messages.publish),
    ("rabbitmq_global_messages_received_confirm_total", "Messages that asked for a confirm", |all| all.messages.publish_confirm),
    ("rabbitmq_global_messages_confirmed_total", "Messages confirmed", |all| all.messages.confirm),
    ("rabbitmq_global_messages_routed_total", "Messages routed, once for each queue", |all| all.messages.routed),
    ("rabbitmq_global_messages_unroutable_dropped_total", "Unroutable messages dropped", |all| all.messages.drop_unroutable),
    ("rabbitmq_global_messages_unroutable_returned_total", "Unroutable messages returned", |all| all.messages.return_unroutable),
    ("rabbitmq_global_messages_delivered_total", "Messages delivered or fetched", |all| all.messages.deliver_get()),
    ("rabbitmq_global_messages_delivered_consume_manual_ack_total", "Deliveries that await an ack", |all| all.messages.deliver),
    ("rabbitmq_global_messages_delivered_consume_auto_ack_total", "Deliveries with auto-ack", |all| all.messages.deliver_no_ack),
    ("rabbitmq_global_messages_delivered_get_manual_ack_total", "Gets that await an ack", |all| all.messages.get),
    ("rabbitmq_global_messages_delivered_get_auto_ack_total", "Gets with auto-ack", |all| all.messages.get_no_ack),
    ("rabbitmq_global_messages_get_empty_total", "Gets from an empty queue", |all| all.messages.get_empty),
    ("rabbitmq_global_messages_redelivered_total", "Messages redelivered", |all| all.messages.redeliver),
    ("rabbitmq_global_messages_acknowledged_total", "Messages acknowledged", |all| all.messages.ack),
];

#[rustfmt::skip]
const OF_NODE: &[Metric<NodeSummary>] = &[
    ("rabbitmq_erlang_uptime_seconds", "Time since the node started", |node| node.uptime_ms / 1000),
    ("rabbitmq_process_resident_memory_bytes", "Memory in use", |node| node.resources.mem_used),
    ("rabbitmq_resident_memory_limit_bytes", "The memory watermark", |node| node.resources.mem_limit),
    ("rabbitmq_disk_space_available_bytes", "Free disk space", |node| node.resources.disk_free),
    ("rabbitmq_disk_space_available_limit_bytes", "The disk watermark", |node| node.resources.disk_free_limit),
    ("rabbitmq_alarms_memory_used_watermark", "1 under a memory alarm", |node| node.resources.mem_alarm.into()),
    ("rabbitmq_alarms_free_disk_space_watermark", "1 under a disk alarm", |node| node.resources.disk_free_alarm.into()),
    ("rabbitmq_queues", "Queues that the node leads", |node| node.vhosts.values().map(|vhost| vhost.queues).sum()),
    ("rabbitmq_queues_declared_total", "Declares that created a queue", |node| node.churn.0.created),
    ("rabbitmq_queues_created_total", "Queues created", |node| node.churn.0.created),
    ("rabbitmq_queues_deleted_total", "Queues deleted", |node| node.churn.0.deleted),
    ("leveret_failovers_total", "Queues taken over from a failed leader", |node| node.vitals.failovers),
    ("leveret_disk_syncs_total", "Syncs of the journal", |node| node.vitals.disk_syncs),
    ("leveret_raft_term", "The metadata's Raft term", |node| node.vitals.raft_term),
    ("leveret_raft_applied_entries", "Raft entries applied", |node| node.vitals.raft_applied),
    ("leveret_raft_leader", "1 on the metadata's leader", |node| node.vitals.raft_leader.into()),
];

/// A report, and how many copies in sync the queue lacks.
type Led = (QueueReport, u64);

#[rustfmt::skip]
const OF_QUEUES: &[Metric<Led>] = &[
    ("rabbitmq_queue_messages", "Messages ready, unacknowledged or delayed", |(queue, _)| queue.ready + queue.unacked + queue.retrying),
    ("rabbitmq_queue_messages_ready", "Messages ready", |(queue, _)| queue.ready),
    ("rabbitmq_queue_messages_unacked", "Messages unacknowledged", |(queue, _)| queue.unacked),
    ("rabbitmq_queue_messages_persistent", "Persistent messages", |(queue, _)| queue.persistent),
    ("rabbitmq_queue_messages_bytes", "Bytes of bodies", |(queue, _)| queue.bytes),
    ("rabbitmq_queue_messages_ready_bytes", "Bytes of bodies that are ready", |(queue, _)| queue.ready_bytes),
    ("rabbitmq_queue_consumers", "Consumers", |(queue, _)| queue.consumers),
    ("leveret_queue_copies_missing", "Copies that the policy asks for and that are not in sync", |(_, missing)| *missing),
    ("leveret_queue_mirror_lag_messages", "New messages that mirrors have yet to acknowledge", |(queue, _)| queue.mirrors.iter().map(|mirror| mirror.lag).sum()),
    ("leveret_queue_sync_remaining_messages", "Messages that joining mirrors have yet to fetch", |(queue, _)| queue.mirrors.iter().filter_map(|mirror| mirror.lacking).sum()),
    ("leveret_queue_dead_letters_waiting", "Dead letters that their targets have yet to confirm", |(queue, _)| queue.dying),
    ("leveret_queue_messages_damaged", "Messages for which the leader has no good bytes", |(queue, _)| queue.damaged),
];

/// Built afresh for each scrape, which costs less than filling a registry.
#[derive(Default)]
struct Page(Vec<MetricFamily>);

impl Page {
    fn family<'a, const LABELS: usize>(
        &mut self,
        (name, help): (&str, &str),
        labels: [&str; LABELS],
        samples: impl IntoIterator<Item = ([&'a str; LABELS], f64)>,
    ) {
        let pair = |(name, value): (&&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value(value.into());
            pair
        };
        // The encoder reads the one that the family's type names.
        let metric = |(values, value): ([&str; LABELS], f64)| {
            let mut metric = proto::Metric::from_label(labels.iter().zip(values).map(pair).collect());
            let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
            counter.set_value(value);
            gauge.set_value(value);
            metric.set_counter(counter);
            metric.set_gauge(gauge);
            metric
        };
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE });
        family.set_metric(samples.into_iter().map(metric).collect());
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }

    fn single(&mut self, name: &str, help: &str, value: Option<u64>) {
        self.family((name, help), [], value.map(|value| ([], value as f64)));
    }

    fn queues(&mut self, state: &State, reports: Vec<QueueReport>, per_object: bool) {
        let with_queue = |report: QueueReport| {
            let queue = &**state.queues.get(&report.queue)?;
            Some((queue, (report, state.copies_missing(queue) as u64)))
        };
        let led: Vec<(&Queue, Led)> = reports.into_iter().filter_map(with_queue).collect();
        for (name, help, read) in OF_QUEUES {
            if per_object {
                let samples =
                    led.iter().map(|(queue, led)| ([&*queue.name, &*queue.vhost], read(led) as f64));
                self.family((name, help), ["queue", "vhost"], samples);
            } else {
                self.single(name, help, Some(led.iter().map(|(_, led)| read(led)).sum()));
            }
        }
        let short = led.iter().filter(|(_, (_, missing))| *missing > 0).count();
        self.single(
            "leveret_queues_missing_copies",
            "Queues with fewer copies in sync than they should have",
            Some(short as u64),
        );
    }
}

pub async fn render(node: &Node, name: &str, per_object: bool) -> prometheus::Result<String> {
    let (mut page, reports) = (Page::default(), node.cluster.queue_reports().await);
    let (summary, totals) = (node.surveyor.summarise(&reports), node.registry.totals());
    let (state, cluster) = (node.cluster.metadata.state(), node.cluster_name());
    page.family(
        ("rabbitmq_identity_info", "The node and its cluster"),
        ["rabbitmq_cluster", "rabbitmq_endpoint", "rabbitmq_node"],
        [([&*cluster, if per_object { "per-object" } else { "aggregated" }, name], 1.0)],
    );
    page.family(
        ("rabbitmq_build_info", "The level of compatibility, and Leveret's version"),
        ["leveret_version", "rabbitmq_version"],
        [([&*summary.version, RABBITMQ_VERSION], 1.0)],
    );
    for (name, help, read) in OF_CLIENTS {
        page.single(name, help, Some(read(&totals)));
    }
    for (name, help, read) in OF_MESSAGES {
        page.family((name, help), ["protocol"], [(["amqp091"], read(&totals) as f64)]);
    }
    for (name, help, read) in OF_NODE {
        page.single(name, help, Some(read(&summary)));
    }
    let members_down = state.members.values().filter(|member| !member.up).count();
    let queues_down = state.queues.values().filter(|queue| !state.is_up(queue.placement.leader)).count();
    for (name, help, value) in [
        ("rabbitmq_process_open_fds", "Open file descriptors", summary.descriptors),
        ("rabbitmq_process_max_fds", "The limit on file descriptors", summary.descriptor_limit),
        ("rabbitmq_process_max_tcp_sockets", "The limit on file descriptors", summary.descriptor_limit),
        ("rabbitmq_unreachable_cluster_peers_count", "Members that are down", Some(members_down as u64)),
        ("leveret_queues_down", "Queues of the whole cluster that have no leader", Some(queues_down as u64)),
        ("leveret_ready", "1 while the node serves clients", Some(node.is_ready().into())),
    ] {
        page.single(name, help, value);
    }
    let seconds = summary.vitals.disk_sync_microseconds as f64 / 1e6;
    page.family(
        ("leveret_disk_sync_seconds_total", "Time spent in syncs of the journal"),
        [],
        [([], seconds)],
    );
    tokio::task::block_in_place(|| {
        page.queues(&state, reports, per_object);
        TextEncoder::new().encode_to_string(&page.0)
    })
}

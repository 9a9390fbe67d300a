//! A queue as the API shows it.

use leveret_cluster::figures::QueueReport;
use leveret_cluster::metadata::state::{PolicyKind, Queue, State};
use leveret_proto::NodeId;
use serde_json::{Map, Value, json};

use super::listing::Row;
use crate::definitions::merged;
use crate::definitions::policies::policy_body;
use crate::metrics::{Rated, Rates, counters};

pub struct QueueView<'a> {
    pub state: &'a State,
    pub queue: &'a Queue,
    /// A queue whose leader gave none shows no counts: zeros would pass for an empty queue.
    pub figures: Option<&'a Rated<QueueReport>>,
}

type Field = (&'static str, fn(&QueueView) -> Option<Value>);
type Figure = (&'static str, fn(&QueueReport, &Rates) -> Value);

const FIELDS: &[Field] = &[
    ("name", |view| Some(json!(view.queue.name))),
    ("vhost", |view| Some(json!(view.queue.vhost))),
    ("type", |view| Some(if view.queue.settings.quorum { "quorum" } else { "classic" }.into())),
    ("durable", |view| Some(view.queue.spec.durable.into())),
    ("auto_delete", |view| Some(view.queue.spec.auto_delete.into())),
    ("exclusive", |view| Some(view.queue.spec.owner.is_some().into())),
    ("arguments", |view| Some(view.queue.spec.arguments.to_json())),
    ("policy", |view| Some(json!(view.queue.policy))),
    ("operator_policy", |view| Some(json!(view.winner(PolicyKind::Operator)))),
    ("effective_policy_definition", |view| Some(view.state.effective_definition(view.queue).to_json())),
    ("node", |view| Some(view.leader())),
    ("slave_nodes", |view| Some(view.mirrors(false))),
    ("synchronised_slave_nodes", |view| Some(view.mirrors(true))),
    ("leader", |view| view.queue.settings.quorum.then(|| view.leader())),
    ("members", |view| view.queue.settings.quorum.then(|| view.names(view.queue.placement.copies()))),
    ("online", |view| {
        let online = view.queue.placement.copies().filter(|node| view.state.is_up(*node));
        view.queue.settings.quorum.then(|| view.names(online))
    }),
    ("moving_to", |view| {
        view.queue.placement.destination.first().map(|node| json!(view.state.node_name(*node)))
    }),
    ("copies_wanted", |view| Some(view.state.copies_wanted(view.queue).into())),
    ("copies_missing", |view| Some(view.state.copies_missing(view.queue).into())),
];

/// These depend on whether the leader has answered.
const CONDITION: &[Field] = &[
    ("state", |view| Some(if view.figures.is_some() { "running" } else { "down" }.into())),
    ("down_reason", |view| view.figures.is_none().then(|| view.down_reason().into())),
    ("copies", |view| Some(view.copies())),
];

const FIGURES: &[Figure] = &[
    ("messages", |report, _| (report.ready + report.unacked + report.retrying).into()),
    ("messages_ready", |report, _| report.ready.into()),
    ("messages_unacknowledged", |report, _| report.unacked.into()),
    ("messages_details", |_, rates| rates.details("messages")),
    ("messages_ready_details", |_, rates| rates.details("messages_ready")),
    ("messages_unacknowledged_details", |_, rates| rates.details("messages_unacknowledged")),
    ("messages_persistent", |report, _| report.persistent.into()),
    ("messages_delayed", |report, _| report.retrying.into()),
    ("messages_dying", |report, _| report.dying.into()),
    ("messages_damaged", |report, _| report.damaged.into()),
    ("message_bytes", |report, _| report.bytes.into()),
    ("message_bytes_ready", |report, _| report.ready_bytes.into()),
    ("message_bytes_unacknowledged", |report, _| report.bytes.saturating_sub(report.ready_bytes).into()),
    ("message_bytes_persistent", |report, _| report.persistent_bytes.into()),
    ("head_message_queued_at", |report, _| report.head_queued_at_ms.into()),
    ("oldest_message_age_ms", |report, _| {
        let now_ms = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        report.head_queued_at_ms.map(|at_ms| now_ms.saturating_sub(at_ms)).into()
    }),
    ("seconds_to_drain", |report, rates| {
        let shrinking = rates.details("messages")["rate"].as_f64().filter(|rate| *rate < 0.0);
        let left = (report.ready + report.unacked) as f64;
        if left == 0.0 { Some(0) } else { shrinking.map(|rate| (left / -rate).ceil() as u64) }.into()
    }),
    ("consumers", |report, _| report.consumers.into()),
    ("message_stats", |report, rates| rates.describe(counters::queue_traffic(&report.traffic))),
];

/// Whether the metadata alone has this field.
pub fn is_static(field: &str) -> bool {
    FIELDS.iter().any(|(name, _)| *name == field)
}

impl Row for QueueView<'_> {
    fn name(&self) -> &str {
        &self.queue.name
    }

    fn field(&self, field: &str) -> Option<Value> {
        if let Some((_, read)) = FIELDS.iter().chain(CONDITION).find(|(name, _)| *name == field) {
            return read(self);
        }
        let Rated(report, rates) = self.figures?;
        FIGURES.iter().find(|(name, _)| *name == field).map(|(_, read)| read(report, rates))
    }

    /// A sort by a rate reads one of these from every queue.
    fn at(&self, path: &str) -> Option<Value> {
        let rate = path.strip_prefix("message_stats.").and_then(|path| path.strip_suffix("_details.rate"));
        match (rate, self.figures) {
            (Some(name), Some(Rated(_, rates))) => Some(rates.details(name)["rate"].take()),
            _ => super::listing::follow(self, path),
        }
    }

    fn whole(self) -> Value {
        let mut fields = Map::new();
        fields.extend(
            FIELDS.iter().chain(CONDITION).filter_map(|(name, read)| Some((name.to_string(), read(&self)?))),
        );
        if let Some(Rated(report, rates)) = self.figures {
            fields.extend(FIGURES.iter().map(|(name, read)| (name.to_string(), read(report, rates))));
        }
        fields.into()
    }
}

impl QueueView<'_> {
    fn leader(&self) -> Value {
        json!(self.state.node_name(self.queue.placement.leader))
    }

    fn names(&self, nodes: impl Iterator<Item = NodeId>) -> Value {
        nodes.map(|node| json!(self.state.node_name(node))).collect()
    }

    fn mirrors(&self, only_synced: bool) -> Value {
        let up = self.queue.placement.mirrors.iter().filter(|mirror| self.state.is_up(mirror.node));
        self.names(up.filter(|mirror| mirror.synced || !only_synced).map(|mirror| mirror.node))
    }

    fn winner(&self, kind: PolicyKind) -> Option<&str> {
        let Queue { vhost, name, spec, .. } = self.queue;
        Some(self.state.vhosts.get(vhost)?.queue_policy(kind, name, spec)?.0)
    }

    fn copies(&self) -> Value {
        let placement = &self.queue.placement;
        let copy = |node, role: &str, in_sync: bool| json!({"node": self.state.node_name(node), "role": role, "up": self.state.is_up(node), "in_sync": in_sync});
        let mirrors = placement.mirrors.iter().map(|mirror| {
            let mut copy = copy(mirror.node, "mirror", mirror.synced);
            copy["syncing"] = (!mirror.synced && self.queue.fetches_backlog()).into();
            if let Some(Rated(report, _)) = self.figures
                && let Some(own) = report.mirrors.iter().find(|own| own.node == mirror.node)
            {
                let lacking = if mirror.synced { Some(0) } else { own.lacking };
                let held = (report.ready + report.unacked).max(1) as f64;
                let progress = lacking.map(|lacking| (1.0 - lacking as f64 / held).max(0.0));
                copy = merged(copy, json!({"lag": own.lag, "lacking": lacking, "progress": progress}));
            }
            copy
        });
        let retained = placement.retained.iter().map(|node| copy(*node, "retained", false));
        [copy(placement.leader, "leader", true)].into_iter().chain(mirrors).chain(retained).collect()
    }

    fn down_reason(&self) -> String {
        let (state, placement) = (self.state, &self.queue.placement);
        let leader = state.node_name(placement.leader);
        if state.is_up(placement.leader) {
            return format!(
                "its leader on {leader} has not answered: it is starting, failing over or out of reach"
            );
        }
        let others = placement.copies().skip(1).chain(placement.retained.iter().copied());
        let behind: Vec<_> =
            others.filter(|node| state.is_up(*node)).map(|node| state.node_name(node)).collect();
        let cause = if !behind.is_empty() {
            format!("the copies in reach ({}) may lack confirmed messages", behind.join(", "))
        } else if placement.mirrors.is_empty() && placement.retained.is_empty() {
            "it has no mirror".into()
        } else {
            "so are its other copies".into()
        };
        format!("its leader's node {leader} is down, and {cause}")
    }

    /// Every policy that matches, and which of them apply.
    pub fn matching_policies(&self) -> Value {
        let (Queue { name, spec, .. }, mut found) = (self.queue, Vec::new());
        for kind in [PolicyKind::User, PolicyKind::Operator] {
            let all = self
                .state
                .vhosts
                .get(&self.queue.vhost)
                .into_iter()
                .flat_map(|vhost| vhost.policies_of(kind));
            let mut matching: Vec<_> = all.filter(|(_, policy)| policy.matches_queue(name, spec)).collect();
            matching.sort_by_key(|(_, policy)| std::cmp::Reverse(policy.priority));
            found.extend(matching.into_iter().map(|(name, policy)| {
                let applies = self.winner(kind) == Some(name);
                merged(
                    policy_body(policy),
                    json!({"name": name, "operator": kind == PolicyKind::Operator, "applies": applies}),
                )
            }));
        }
        found.into()
    }
}

//! What has happened in the cluster lately, as this node has seen it since its start.

use std::collections::{BTreeMap, VecDeque};

use leveret_proto::QueueId;
use serde::Serialize;

use crate::metadata::state::{Name, State};

const MOST_EVENTS: usize = 200;
/// Events of one kind on one node within this time are counted as one.
const GATHER_MS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    NodeDown,
    NodeUp,
    NodeDraining,
    NodeRevived,
    NodeRemoved,
    /// The node has taken over queues whose leader had failed.
    Failover,
    ForcedPromotion,
    HandOver,
    MirrorInSync,
}

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub at_ms: u64,
    pub kind: Kind,
    pub node: Name,
    /// 0 for an event of the node itself.
    pub queues: u64,
}

/// Newest first.
#[derive(Default)]
pub struct History(pub VecDeque<Event>);

impl History {
    pub fn note(&mut self, at_ms: u64, before: &State, state: &State, queues: &[QueueId]) {
        let mut counts = BTreeMap::<_, u64>::new();
        for (id, old) in &before.members {
            let kind = match state.members.get(id) {
                None => Kind::NodeRemoved,
                Some(new) if old.up && !new.up => Kind::NodeDown,
                Some(new) if new.up && (!old.up || old.boot != new.boot) => Kind::NodeUp,
                Some(new) if new.draining != old.draining && new.draining => Kind::NodeDraining,
                Some(new) if new.draining != old.draining => Kind::NodeRevived,
                Some(_) => continue,
            };
            counts.insert((kind, old.name.clone()), 0);
        }
        let joined = state.members.iter().filter(|(id, new)| new.up && !before.members.contains_key(*id));
        counts.extend(joined.map(|(_, new)| ((Kind::NodeUp, new.name.clone()), 0)));
        for (old, new) in queues.iter().filter_map(|id| before.queues.get(id).zip(state.queues.get(id))) {
            let (old, new) = (&old.placement, &new.placement);
            let change = match old.successor == Some(new.leader) {
                _ if new.forced => Kind::ForcedPromotion,
                true => Kind::HandOver,
                false => Kind::Failover,
            };
            let synced = new
                .mirrors
                .iter()
                .filter(|mirror| mirror.synced && old.mirror(mirror.node).is_some_and(|old| !old.synced));
            let events = synced.map(|mirror| (Kind::MirrorInSync, mirror.node));
            for (kind, node) in events.chain((old.leader != new.leader).then_some((change, new.leader))) {
                *counts.entry((kind, state.node_name(node))).or_default() += 1;
            }
        }
        for ((kind, node), queues) in counts {
            let mut recent =
                self.0.iter_mut().take_while(|event| event.queues > 0 && event.at_ms + GATHER_MS > at_ms);
            match recent.find(|event| (event.kind, &event.node) == (kind, &node)) {
                Some(event) => event.queues += queues,
                None => self.0.push_front(Event { at_ms, kind, node, queues }),
            }
        }
        self.0.truncate(MOST_EVENTS);
    }
}

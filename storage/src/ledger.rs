//! Everything about one copy of a queue except the messages' bytes. Leaders, mirrors and the journal
//! keep it by applying the same changes.

use std::collections::VecDeque;

use bytes::Bytes;
use leveret_proto::{
    IdMap, IdRange, IdSet, NodeId,
    queue::{
        Change, DeathReason, Defer, Doom, Keys, LedgerImage, Origin, Outcome, Returns, Run, Seal, Summary,
        change::Kind,
    },
};

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub summary: Summary,
    /// Stored and not yet settled.
    pub live: IdSet,
    /// The live messages that do not outlive a restart.
    pub transient: IdSet,
    /// How often each message has come back from a consumer, where the queue counts that.
    pub returns: IdMap<u32>,
    /// Live only until their dead letters are confirmed.
    pub doomed: IdMap<DeathReason>,
    /// When each message's latest wait for a retry ends, in Unix milliseconds.
    pub deferred: IdMap<u64>,
    /// For de-duplication. An entry may be a part of its `Keys`.
    pub keys: IdMap<Keys>,
    pub seal: Option<Seal>,
    publishers: Vec<Publisher>,
}

/// The ids given to one node's publishes, kept until that node has seen their confirms.
#[derive(Clone, Debug)]
struct Publisher {
    node: NodeId,
    boot: u64,
    outcomes: VecDeque<(u64, IdRange)>,
}

impl Ledger {
    pub fn apply(&mut self, change: &Change) {
        self.summary = change.summary;
        match &change.kind {
            Some(Kind::Store(store)) => {
                self.admit(&store.run);
                if let Some(origin) = &store.origin {
                    self.note_outcome(origin, store.run.ids);
                }
                if let Some(screening) = &store.screening {
                    screening.keys.iter().for_each(|keys| self.note_keys(keys));
                    self.forget(&screening.duplicates);
                }
            }
            Some(Kind::Settle(ids)) => self.forget(ids),
            Some(Kind::Returned(ids)) => {
                self.live.among(ids).ranges().for_each(|range| self.count_return(range))
            }
            Some(Kind::Doom(doom)) => self.doom(doom),
            Some(Kind::Seal(seal)) => self.seal = Some(seal.clone()),
            Some(Kind::Defer(defer)) => self.defer(defer),
            Some(Kind::ForgetKeys(ids)) => drop(self.keys.remove_all(ids)),
            Some(Kind::Owe(_)) | None => {}
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = Keys> {
        self.keys.entries().map(|(ids, keys)| keys.slice(ids))
    }

    /// A copy, since the bytes may be part of a large buffer that they would keep alive.
    fn note_keys(&mut self, keys: &Keys) {
        self.keys.set(keys.ids, Keys { data: Bytes::copy_from_slice(&keys.data), ..*keys });
    }

    /// A key must not keep out the resend of a message that a restart has lost.
    pub fn forget_transient_keys(&mut self) {
        let transient = self.keys.entries().filter(|(_, keys)| !keys.persistent);
        self.keys.remove_all(&transient.map(|(ids, _)| ids).collect());
    }

    fn defer(&mut self, defer: &Defer) {
        self.live.among(&defer.ids).ranges().for_each(|range| self.deferred.set(range, defer.due_ms));
    }

    /// The ids that an earlier send of this publish was given.
    pub fn outcome(&self, origin: &Origin) -> Option<IdRange> {
        let publisher =
            self.publishers.iter().find(|known| (known.node, known.boot) == (origin.node, origin.boot))?;
        let at = publisher.outcomes.binary_search_by_key(&origin.sequence, |(sequence, _)| *sequence).ok()?;
        Some(publisher.outcomes[at].1)
    }

    pub fn admit(&mut self, run: &Run) {
        self.live.insert(run.ids);
        if !run.persistent {
            self.transient.insert(run.ids);
        }
    }

    pub fn forget(&mut self, ids: &IdSet) {
        self.live.remove_all(ids);
        self.transient.remove_all(ids);
        self.returns.remove_all(ids);
        self.doomed.remove_all(ids);
        self.deferred.remove_all(ids);
    }

    fn doom(&mut self, doom: &Doom) {
        self.live.among(&doom.ids).ranges().for_each(|range| self.doomed.set(range, doom.reason()));
    }

    fn count_return(&mut self, mut ids: IdRange) {
        while !ids.is_empty() {
            let (part, count) = self.returns.uniform_start(ids);
            self.returns.set(part, count.map_or(1, |count| count.saturating_add(1)));
            ids = ids.skip(part.count);
        }
    }

    fn note_outcome(&mut self, origin: &Origin, ids: IdRange) {
        let at = self.publishers.iter().position(|known| known.node == origin.node).unwrap_or_else(|| {
            self.publishers.push(Publisher {
                node: origin.node,
                boot: origin.boot,
                outcomes: VecDeque::new(),
            });
            self.publishers.len() - 1
        });
        let Publisher { boot, outcomes, .. } = &mut self.publishers[at];
        if *boot != origin.boot {
            *boot = origin.boot;
            outcomes.clear();
        }
        while outcomes.pop_front_if(|(sequence, _)| *sequence < origin.floor).is_some() {}
        if let Err(at) = outcomes.binary_search_by_key(&origin.sequence, |(sequence, _)| *sequence) {
            outcomes.insert(at, (origin.sequence, ids));
        }
    }

    pub fn image(&self) -> LedgerImage {
        let outcomes = self.publishers.iter().flat_map(|Publisher { node, boot, outcomes }| {
            outcomes.iter().map(|&(sequence, ids)| Outcome {
                origin: Origin { node: *node, boot: *boot, sequence, floor: 0 },
                ids,
            })
        });
        let doomed =
            self.doomed.entries().map(|(ids, reason)| Doom { ids: ids.into(), reason: *reason as i32 });
        LedgerImage {
            summary: self.summary,
            live: self.live.clone(),
            transient: self.transient.clone(),
            outcomes: outcomes.collect(),
            returns: self.returns.entries().map(|(ids, &count)| Returns { ids, count }).collect(),
            doomed: doomed.collect(),
            seal: self.seal.clone(),
            keys: self.keys().collect(),
            deferred: self
                .deferred
                .entries()
                .map(|(ids, &due_ms)| Defer { ids: ids.into(), due_ms })
                .collect(),
        }
    }
}

impl From<LedgerImage> for Ledger {
    fn from(image: LedgerImage) -> Self {
        let LedgerImage { summary, live, transient, outcomes, returns, doomed, seal, keys, deferred } = image;
        let mut ledger = Self { summary, live, transient, seal, ..Self::default() };
        outcomes.iter().for_each(|outcome| ledger.note_outcome(&outcome.origin, outcome.ids));
        returns.iter().for_each(|returns| ledger.returns.set(returns.ids, returns.count));
        doomed.iter().for_each(|doom| ledger.doom(doom));
        keys.iter().for_each(|keys| ledger.note_keys(keys));
        deferred.iter().for_each(|defer| ledger.defer(defer));
        ledger
    }
}

//! De-duplication. A message's key counts while the message is in the queue or within the window.

use std::collections::VecDeque;

use leveret_proto::{
    IdRange, IdSet, MessageId,
    amqp::{Fingerprint, Properties},
    message::Message,
    queue::{Keys, Run, Screening, change},
};
use leveret_storage::Ledger;
use rustc_hash::FxHashMap;

use super::Leader;
use crate::context::Context;

const HEADER: &str = "x-deduplication-header";
/// Each publish finds the window exact, so an idle queue can tidy it at leisure.
const TIDY_AFTER_MS: u64 = 1000;

/// An index over the ledger's keys.
#[derive(Default)]
pub struct Window {
    owners: FxHashMap<Fingerprint, MessageId>,
    /// The messages within the window, oldest first, and when they came.
    recent: VecDeque<(u64, IdRange)>,
    recent_count: u64,
    /// Out of the window, but still in the queue.
    lapsed: IdSet,
    /// Out of both, so that their keys are to be forgotten.
    gone: IdSet,
}

fn key_of(message: &Message<'_>) -> Option<Fingerprint> {
    let properties = Properties::parse(message.properties).ok()?;
    let header = properties.header(HEADER).and_then(|value| value.fingerprint());
    let key = header.or_else(|| properties.message_id.filter(|id| !id.is_empty()).map(Fingerprint::of))?;
    // A dead letter that comes back for another try is no duplicate of its earlier self.
    let deaths = properties.header("x-death").and_then(|deaths| deaths.fingerprint());
    Some(deaths.map_or(key, |deaths| Fingerprint::of([key.0, deaths.0].as_flattened())))
}

impl Window {
    pub fn new(ledger: &Ledger) -> Self {
        let mut all: Vec<_> = ledger.keys().collect();
        all.sort_by_key(|keys| keys.at_ms);
        let mut window = Self::default();
        window.owners.reserve(ledger.keys.len() as usize);
        for keys in all {
            window.owners.extend(keys.entries());
            window.admit(&keys);
        }
        window
    }

    fn admit(&mut self, keys: &Keys) {
        self.recent.push_back((keys.at_ms, keys.ids));
        self.recent_count += keys.ids.count;
    }

    /// Gives up the keys of the messages that were not accepted after all, and returns the rest.
    pub fn settle(&mut self, mut screening: Screening, accepted: IdRange) -> Screening {
        screening.duplicates = screening.duplicates.among(&accepted.into());
        screening.keys.retain_mut(|keys| {
            let kept = keys.ids.overlap(accepted).unwrap_or(keys.ids.take(0));
            keys.slice(keys.ids.skip(kept.count)).entries().for_each(|(key, _)| _ = self.owners.remove(&key));
            *keys = keys.slice(kept);
            !kept.is_empty()
        });
        screening.keys.iter().for_each(|keys| self.admit(keys));
        screening
    }

    pub fn note_settled(&mut self, ids: &IdSet) {
        let settled = self.lapsed.among(ids);
        self.lapsed.remove_all(&settled);
        self.gone.insert_all(&settled);
    }

    fn narrow(&mut self, size: u64, oldest_ms: u64, live: &IdSet) {
        while let Some((at_ms, ids)) = self.recent.front_mut() {
            let leaving =
                ids.take(if *at_ms < oldest_ms { ids.count } else { self.recent_count.saturating_sub(size) });
            if leaving.is_empty() {
                return;
            }
            *ids = ids.skip(leaving.count);
            self.recent_count -= leaving.count;
            self.lapsed.insert_all(&live.among(&leaving.into()));
            self.gone.insert_all(&IdSet::from(leaving).without(live));
            self.recent.pop_front_if(|(_, ids)| ids.is_empty());
        }
    }
}

impl Leader {
    /// Finds the duplicates in a new run, and claims the other messages' keys until `Window::settle`.
    pub(super) fn screen(&mut self, run: &Run, context: &mut Context) -> Option<Screening> {
        self.queue.settings.deduplication?;
        self.forget_lapsed_keys(context);
        let (window, contents) = (self.window.get_or_insert_default(), &self.copies.contents);
        let (mut duplicates, mut claimed) = (IdSet::default(), Vec::<(IdRange, Vec<u8>)>::new());
        for (id, key) in
            run.ids.ids().zip(run.messages()).filter_map(|(id, message)| Some((id, key_of(&message)?)))
        {
            let owner = window.owners.entry(key).or_insert(id);
            // A persistent message is not dropped for one that a restart would lose.
            let is_weaker = |owner| {
                run.persistent && contents.ledger.keys.get(owner).is_some_and(|keys| !keys.persistent)
            };
            if *owner != id && !is_weaker(*owner) {
                duplicates.insert(IdRange::one(id));
                continue;
            }
            *owner = id;
            if claimed.last().is_none_or(|(ids, _)| ids.end() != id) {
                claimed.push((IdRange::one(id).take(0), Vec::new()));
            }
            if let Some((ids, data)) = claimed.last_mut() {
                ids.count += 1;
                data.extend_from_slice(&key.0);
            }
        }
        let keys = |(ids, data): (_, Vec<u8>)| Keys {
            ids,
            at_ms: run.queued_at_ms,
            persistent: run.persistent,
            data: data.into(),
        };
        Some(Screening { keys: claimed.into_iter().map(keys).collect(), duplicates })
    }

    /// A confirm for these messages, which were dropped, has to mean that their originals are safe. One that an
    /// earlier leader never confirmed may still be lacking on a mirror. If it is lacking here, the duplicate stands in.
    pub(super) fn vouch_for_originals(&mut self, run: &Run, dropped: &IdSet, context: &mut Context) {
        let Some(window) = self.window.as_ref().filter(|_| !dropped.is_empty()) else { return };
        let messages = run.ids.ids().zip(run.messages()).filter(|(id, _)| dropped.contains(*id));
        let (contents, mut originals, mut repairs) = (&self.copies.contents, IdSet::default(), Vec::new());
        for (id, message) in messages {
            let original = key_of(&message).and_then(|key| window.owners.get(&key));
            let Some(&original) = original.filter(|id| contents.ledger.live.contains(**id)) else { continue };
            let ids = IdRange::one(original);
            if contents.missing.contains(original) && !originals.contains(original) {
                let persistent = !contents.ledger.transient.contains(original);
                repairs.push(Run { ids, persistent, ..run.slice(IdRange::one(id)) });
            }
            originals.insert(ids);
        }
        repairs.into_iter().for_each(|repair| self.store_again(repair, context));
        if !originals.is_empty() {
            self.record(Some(change::Kind::Owe(originals)), run.persistent, context);
        }
    }

    /// Returns when to call again, in Unix milliseconds.
    pub(super) fn forget_lapsed_keys(&mut self, context: &mut Context) -> Option<u64> {
        let (window, ledger) = (self.window.as_mut()?, &self.copies.contents.ledger);
        let Some(bounds) = self.queue.settings.deduplication else {
            let all = ledger.keys.ranges().collect();
            self.window = None;
            self.record(Some(change::Kind::ForgetKeys(all)), false, context);
            return None;
        };
        window.narrow(bounds.size, context.now.unix_ms.saturating_sub(bounds.ttl_ms), &ledger.live);
        let next = window.recent.front().map(|(at_ms, _)| at_ms + bounds.ttl_ms + TIDY_AFTER_MS);
        let gone = std::mem::take(&mut window.gone);
        if !gone.is_empty() {
            let keys = gone.ranges().flat_map(|ids| ledger.keys.within(ids));
            for (key, id) in keys.flat_map(|(ids, keys)| keys.slice(ids).entries()) {
                if let std::collections::hash_map::Entry::Occupied(owner) = window.owners.entry(key)
                    && *owner.get() == id
                {
                    owner.remove();
                }
            }
            if window.owners.is_empty() {
                **window = Window::default();
            }
            self.record(Some(change::Kind::ForgetKeys(gone)), false, context);
        }
        next
    }
}

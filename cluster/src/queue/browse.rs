//! An operator's look into the queue, and taking chosen messages out of it.

use leveret_proto::{
    IdRange, IdSet,
    queue::{Browse, Claim, Page, reply::Answer},
};
use leveret_storage::Loaded;

use super::{Caller, Leader};
use crate::context::{Context, Purpose};

const PAGE_BYTES: usize = 1 << 20;
const RANGES_PER_PAGE: usize = 1024;

impl Leader {
    pub(super) fn browse(
        &mut self,
        caller: Caller,
        Browse { from, mut skip, most }: Browse,
        context: &mut Context,
    ) {
        let contents = &self.copies.contents;
        let present = contents.ledger.live.ranges_from(from.first()).flat_map(|range| {
            let present = IdSet::from(range).without(&contents.ledger.doomed).without(&contents.missing);
            Vec::from_iter(present.ranges())
        });
        let after_skip = present.filter_map(|range| {
            let skipped = range.count.min(skip);
            skip -= skipped;
            Some(range.skip(skipped)).filter(|rest| !rest.is_empty())
        });
        let mut ids = IdSet::default();
        for range in after_skip.take(RANGES_PER_PAGE) {
            ids.insert(range.take(most.max(1) - ids.len()));
        }
        let runs = contents.start_in_memory(&ids, PAGE_BYTES);
        if ids.is_empty() || !runs.is_empty() {
            return self.send_page(caller, &Loaded { runs, absent: IdSet::default() }, context);
        }
        // Up to the first that is in memory, and so perhaps not on disk.
        let on_disk = contents.not_in_memory(&ids);
        let mut ended = false;
        let start = ids.ranges().map_while(|range| {
            let (part, found) = on_disk.uniform_start(range);
            (!std::mem::replace(&mut ended, part != range) && found.is_some()).then_some(part)
        });
        contents.read(start.collect(), PAGE_BYTES, Purpose::Browse(caller), context);
    }

    pub(super) fn send_page(&self, caller: Caller, Loaded { runs, absent }: &Loaded, context: &mut Context) {
        let mut seen: IdSet = runs.iter().map(|run| run.ids).collect();
        let (unacked, delivered) = (seen.without(&self.unheld_among(&seen)), self.delivered.among(&seen));
        seen.insert_all(absent);
        let total = self.copies.contents.ledger.live.len() - self.copies.contents.ledger.doomed.len();
        let next = seen.ranges().next_back().map(|last| IdRange::one(last.end()));
        self.reply(
            caller,
            Answer::Page(Page { runs: runs.clone(), unacked, delivered, next, total }.into()),
            context,
        );
    }

    fn unheld_among(&self, ids: &IdSet) -> IdSet {
        let mut unheld = self.ready.among(ids);
        unheld.insert_all(&self.retries.waiting.among(ids));
        self.groups.iter().for_each(|groups| unheld.insert_all(&groups.parked.among(ids)));
        self.staged.iter().for_each(|staged| unheld.insert_all(&ids.among(&staged.ids.into())));
        unheld.without(&self.claimed)
    }

    /// The caller holds them from now on, as a consumer would.
    pub(super) fn claim(&mut self, caller: Caller, claim: &Claim, context: &mut Context) {
        let mut ids = self.unheld_among(&claim.ids);
        self.staged.iter().for_each(|staged| _ = ids.remove(staged.ids));
        self.ready.remove_all(&ids);
        self.retries.waiting.remove_all(&ids);
        self.claimed.insert_all(&ids);
        let weight = claim.weight.share(ids.len(), claim.ids.len());
        self.consumers.hold((caller.node, claim.consumer), ids.ranges(), weight);
        self.reply(caller, Answer::Claimed(Claim { consumer: claim.consumer, ids, weight }), context);
    }

    /// Puts the claimed ones among `ids` back as they were, and returns the others.
    pub(super) fn unclaim(&mut self, ids: &IdSet, context: &Context) -> IdSet {
        let (contents, mut back) = (&self.copies.contents, self.claimed.among(ids));
        self.claimed.remove_all(&back);
        let others = ids.without(&back);
        self.groups.iter().for_each(|groups| back = back.without(&groups.parked));
        self.retries.resume(&contents.ledger.deferred, &mut back, context.now.unix_ms);
        self.ready.insert_all(&back.without(&contents.missing));
        others
    }
}

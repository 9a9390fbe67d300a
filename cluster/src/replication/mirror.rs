//! A mirror applies its leader's changes and says how far it holds them. It has no queue logic.

use leveret_proto::{
    IdSet,
    queue::{Empty, Fill, FromMirror, Open, change, frame::Body, from_mirror, to_mirror},
};
use leveret_storage::Loaded;

use super::{Contents, sync::Fetcher};
use crate::{
    context::{Context, Purpose, Read, Ticket},
    metadata::state::Queue,
};

pub struct Mirror {
    pub contents: Contents,
    stream: Option<Stream>,
    /// A stream whose `Open` has been answered with something for the leader to act on first.
    declined: Option<u64>,
}

struct Stream {
    id: u64,
    /// Messages from before the stream on which a confirm depends.
    owed: IdSet,
    /// Covers the reset and the owed messages. Nothing is acknowledged before it.
    opened: Ticket,
    /// Covers everything fetched.
    fetched: Ticket,
    /// Covers all but the last fetch, so that one is written while the next is under way.
    fetched_before: Ticket,
    acknowledged: Option<u64>,
    reported_whole: bool,
    fetcher: Fetcher,
}

fn send(queue: &Queue, stream: u64, kind: from_mirror::Kind, contents: &Contents, context: &mut Context) {
    let message = FromMirror { kind: Some(kind), lacking: Some(contents.missing.len()) };
    context.send(queue.placement.leader, queue, stream, Body::FromMirror(message));
}

impl Mirror {
    pub fn new(contents: Contents) -> Self {
        Self { contents, stream: None, declined: None }
    }

    /// The leader will open a new stream.
    pub fn link_lost(&mut self, queue: &Queue, context: &mut Context) {
        self.stream = None;
        context.end_fetch(queue.id);
    }

    pub fn handle(&mut self, queue: &Queue, id: u64, message: to_mirror::Kind, context: &mut Context) {
        let next_index = self.contents.ledger.summary.position.index + 1;
        match (message, self.stream.as_mut().filter(|stream| stream.id == id)) {
            (to_mirror::Kind::Open(open), _) => self.open(queue, id, *open, context),
            (to_mirror::Kind::Change(change), Some(stream))
                if change.summary.position.index == next_index =>
            {
                if let Some(change::Kind::Owe(ids)) = &change.kind {
                    stream.owed.insert_all(ids);
                }
                self.contents.apply(change, false, context);
            }
            (to_mirror::Kind::Poll(_), Some(stream)) => {
                if stream.acknowledged.is_some() && stream.owed.is_empty() {
                    send(queue, id, from_mirror::Kind::Received(next_index - 1), &self.contents, context);
                }
            }
            (to_mirror::Kind::Fetch(ids), Some(_)) => {
                if let Some(fill) = self.contents.serve(&ids, (queue.placement.leader, id), context) {
                    send(queue, id, from_mirror::Kind::Fill(fill), &self.contents, context);
                }
            }
            (to_mirror::Kind::Fill(fill), Some(stream)) => {
                stream.fetcher.answered(&fill);
                context.end_fetch(queue.id);
                self.contents
                    .lacked_parts(&fill.runs)
                    .into_iter()
                    .for_each(|run| self.contents.fill(run, context));
                stream.fetched_before = std::mem::replace(&mut stream.fetched, self.contents.ticket());
                if !stream.owed.is_empty() {
                    stream.opened = stream.fetched;
                }
            }
            _ if self.declined == Some(id) => {}
            _ => send(queue, id, from_mirror::Kind::Lost(Empty {}), &self.contents, context),
        }
    }

    fn open(&mut self, queue: &Queue, id: u64, open: Open, context: &mut Context) {
        self.link_lost(queue, context);
        self.declined = Some(id);
        let may_lead = queue.placement.mirror(context.node).is_some_and(|mirror| mirror.synced);
        if may_lead && open.recovered.is_some_and(|leader| leader < self.contents.ledger.summary.last_durable)
        {
            return send(queue, id, from_mirror::Kind::Ahead(Empty {}), &self.contents, context);
        }
        if open.merge && self.contents.ledger.summary.position.epoch < queue.placement.epoch {
            let offer =
                self.contents.held().without(&self.contents.ledger.transient).without(&open.ledger.live);
            if !offer.is_empty() {
                return send(queue, id, from_mirror::Kind::Offer(offer), &self.contents, context);
            }
        }
        self.declined = None;
        self.contents.reset(open.ledger, context);
        let opened = self.contents.ticket();
        self.stream = Some(Stream {
            id,
            owed: open.owed,
            opened,
            fetched: opened,
            fetched_before: opened,
            acknowledged: None,
            reported_whole: false,
            fetcher: Fetcher::default(),
        });
    }

    /// Completes the leader's fetch.
    pub fn loaded(&mut self, queue: &Queue, read: &Read, loaded: Loaded, context: &mut Context) {
        let Purpose::Fill(_, id) = read.purpose else { return };
        self.contents.mark_damaged(read, &loaded);
        send(
            queue,
            id,
            from_mirror::Kind::Fill(Fill { runs: loaded.runs, absent: loaded.absent }),
            &self.contents,
            context,
        );
    }

    pub fn advance(&mut self, queue: &Queue, context: &mut Context) {
        let Some(stream) = &mut self.stream else { return };
        if !stream.owed.is_empty() {
            stream.owed = self.contents.missing.among(&stream.owed);
            if stream.fetcher.is_done_with(&stream.owed) {
                // Some of them may have come as repeats on the stream, and are not synced yet either.
                (stream.owed, stream.opened) = (IdSet::default(), self.contents.ticket());
            }
        }
        let holds = self.contents.holds(context);
        if stream.owed.is_empty()
            && context.is_synced(queue.id, stream.opened)
            && stream.acknowledged < Some(holds)
        {
            stream.acknowledged = Some(holds);
            send(queue, stream.id, from_mirror::Kind::Holds(holds), &self.contents, context);
        }
        if stream.fetcher.waiting || !context.is_synced(queue.id, stream.fetched_before) {
            return;
        }
        let missing = &self.contents.missing;
        let wanted = if !stream.owed.is_empty() {
            &stream.owed
        } else if stream.fetcher.is_done_with(missing) {
            let safe = stream.acknowledged.is_some() && context.is_synced(queue.id, stream.fetched);
            if safe && !std::mem::replace(&mut stream.reported_whole, true) {
                send(queue, stream.id, from_mirror::Kind::Whole(Empty {}), &self.contents, context);
            }
            return;
        } else if Self::fetches_backlog(queue, context) && context.begin_fetch(queue.id) {
            missing
        } else {
            return;
        };
        if let Some(ids) = stream.fetcher.ask(wanted) {
            send(queue, stream.id, from_mirror::Kind::Fetch(ids), &self.contents, context);
        }
    }

    fn fetches_backlog(queue: &Queue, context: &Context) -> bool {
        queue.fetches_backlog() || queue.placement.mirror(context.node).is_some_and(|own| own.synced)
    }
}

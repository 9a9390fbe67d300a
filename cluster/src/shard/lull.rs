//! Acks that nobody waits for ride along with the next write, which spares the journal and the mirrors a
//! wake-up for each. To the rest of the shard that is only a slower disk and link.

use leveret_proto::{
    journal::record,
    queue::{Change, ToMirror, change, frame::Body, to_mirror},
};

use crate::context::{Context, Effects};

const LONGEST_MS: u64 = 5;

#[derive(Default)]
pub struct Lull {
    pub ends_ms: Option<u64>,
}

impl Lull {
    /// Takes the turn's effects, but leaves its frames and records if all of them can wait.
    pub fn take_effects(&mut self, context: &mut Context) -> Effects {
        let hurried = std::mem::take(&mut context.asked) || context.stopping;
        let (out, now) = (&mut context.out, context.now.ms);
        if hurried || !are_only_acks(out) || *self.ends_ms.get_or_insert(now + LONGEST_MS) <= now {
            self.ends_ms = None;
            return out.take();
        }
        let (frames, records) = (std::mem::take(&mut out.frames), std::mem::take(&mut out.records));
        let rest = out.take();
        (out.frames, out.records) = (frames, records);
        rest
    }
}

fn are_only_acks(Effects { frames, records, sync, reads, .. }: &Effects) -> bool {
    let is_ack = |change: &Change| !change.durable && matches!(change.kind, Some(change::Kind::Settle(_)));
    sync.is_none()
        && reads.is_empty()
        && frames.len() + records.len() > 0
        && records.iter().all(|(_, record)| matches!(record, record::Kind::Change(change) if is_ack(change)))
        && frames.iter().all(|(_, frame)| match &frame.body {
            Some(Body::ToMirror(ToMirror { kind: Some(to_mirror::Kind::Change(change)) })) => is_ack(change),
            _ => false,
        })
}

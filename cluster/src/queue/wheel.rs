//! The queue behind a delayed exchange. Memory must not go with the number of waiting messages, so they
//! wait in lanes, which are the queue's priorities. Each lane has one waiting time, and so is first in,
//! first out. A message takes the longest lane that ends before it is due, and then a shorter one if need
//! be. Only its last second is spent in memory, in exact order.

use std::collections::{BTreeMap, VecDeque};

use leveret_proto::{
    IdRange, IdSet, MessageId,
    amqp::Properties,
    message::{MAX_DELAY_MS, Message, delay_of},
    queue::{DeathReason, Run, Weight, change},
};

use super::Leader;
use crate::context::{Context, DeadLetters};

/// New messages come in this lane, which has no waiting time.
pub const INTAKE: u8 = 0;
const SHORTEST_WAIT_MS: u64 = 128;
/// Each doubling of the waiting time is divided among this many lanes.
const LANES_PER_OCTAVE: u64 = 8;
/// A lane ends at least this long before its messages are due, which leaves time to read them.
const LEAD_MS: u64 = 100;
/// For a message that was due, and has come back because its target was full or down.
const RETRY_MS: u64 = 5000;
const NEAR_MS: u64 = 1000;
const NEAR_BYTES: usize = 8 << 20;
const NEAR_ENTRY_BYTES: usize = 160;
const HOPPING_BYTES: usize = 4 << 20;
const ROUTING_BYTES: usize = 1 << 20;
const RUN_BYTES: usize = 64 << 10;
/// How long a hand-over waits for messages that are being routed, which the next leader would route again.
const PAUSE_PATIENCE_MS: u64 = 1000;

/// Times are in Unix milliseconds.
#[derive(Default)]
pub struct Wheel {
    near: BTreeMap<(Turn, MessageId), Run>,
    near_bytes: usize,
    /// By lane: the first message, and when its wait ends.
    heads: BTreeMap<u8, (MessageId, u64)>,
    /// Stored again in other lanes, or outlived by a twin. They are settled once the change at this index is committed.
    hopping: VecDeque<(u64, IdSet, Weight, usize)>,
    /// To be settled at the next turn.
    done: (IdSet, Weight),
    paused_at_ms: Option<u64>,
    pub wake_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    due_ms: u64,
    /// From the message's first id, to keep the order of those that are due together.
    serial: u32,
}

/// Messages on their way to other lanes.
#[derive(Default)]
struct Hops {
    lanes: BTreeMap<(u8, bool), (u64, Vec<u8>)>,
    left: (IdSet, Weight),
    /// The twins that stay. A mirror may have settled one under an earlier leader, and hold only the other.
    owed: IdSet,
    bytes: usize,
}

impl Hops {
    fn leave(&mut self, run: &Run) {
        self.left.0.insert(run.ids);
        self.left.1 += run.weight();
    }
}

fn wait_ms(lane: u8) -> u64 {
    let step = u64::from(u8::MAX - lane);
    let base = SHORTEST_WAIT_MS << (step / LANES_PER_OCTAVE);
    if lane == INTAKE { 0 } else { base + base / LANES_PER_OCTAVE * (step % LANES_PER_OCTAVE) }
}

/// The lane with the longest wait within `ms`.
fn lane_within(ms: u64) -> Option<u8> {
    let octave = (ms / SHORTEST_WAIT_MS).checked_ilog2()?;
    let base = SHORTEST_WAIT_MS << octave;
    Some(u8::MAX - (u64::from(octave) * LANES_PER_OCTAVE + (ms - base) * LANES_PER_OCTAVE / base) as u8)
}

impl Turn {
    /// Past the intake, a message's time-to-live field holds its serial and what remains of its delay.
    fn of(run: &Run, message: &Message<'_>) -> Self {
        if run.ids.first().priority() == INTAKE {
            let delay_ms =
                Properties::parse(message.properties).ok().and_then(|properties| delay_of(&properties));
            // The clock is rounded down.
            let due_ms = run.queued_at_ms + delay_ms.unwrap_or(RETRY_MS).min(MAX_DELAY_MS) + 1;
            return Self { due_ms, serial: (run.ids.start % (1 << 30)) as u32 };
        }
        let packed = message.ttl_ms.unwrap_or(0);
        Self { due_ms: run.queued_at_ms + packed % (1 << 33), serial: (packed >> 33) as u32 }
    }

    fn pack(self, now_ms: u64) -> u64 {
        (u64::from(self.serial) << 33) | (self.due_ms - now_ms).min((1 << 33) - 1)
    }
}

impl Wheel {
    pub fn finished(&mut self, run: &Run) {
        self.done.0.insert(run.ids);
        self.done.1 += run.weight();
    }

    /// Whether a new leader would do nothing twice, or has waited long enough for that.
    pub fn may_hand_over(&self, routing: bool, now_ms: u64) -> bool {
        (!routing && self.hopping.is_empty())
            || self.paused_at_ms.is_some_and(|at| at + PAUSE_PATIENCE_MS <= now_ms)
    }

    fn wake_by(&mut self, at_ms: u64) {
        self.wake_ms = Some(self.wake_ms.map_or(at_ms, |known| known.min(at_ms)));
    }

    /// Routing or the disk is behind, so looking further would only fill memory.
    fn is_congested(&self, hops: &Hops, now_ms: u64) -> bool {
        let overdue = self.near.first_key_value().is_some_and(|((turn, _), _)| turn.due_ms <= now_ms);
        (overdue && self.near_bytes >= NEAR_BYTES)
            || hops.bytes + self.hopping.iter().map(|(.., bytes)| bytes).sum::<usize>() >= HOPPING_BYTES
    }

    fn sort(&mut self, mut run: Run, hops: &mut Hops, now_ms: u64) {
        while !run.ids.is_empty() {
            let one = run.split_to(1);
            let Some(message) = one.messages().next() else { return };
            let turn = Turn::of(&one, &message);
            let left_ms = turn.due_ms.saturating_sub(now_ms).min(MAX_DELAY_MS);
            let lane = lane_within(left_ms.saturating_sub(LEAD_MS));
            if let Some(lane) = lane.filter(|_| left_ms > NEAR_MS || self.near_bytes >= NEAR_BYTES) {
                let (count, data) = hops.lanes.entry((lane, one.persistent)).or_default();
                Message { ttl_ms: Some(turn.pack(now_ms)), ..message }.pack(data);
                (*count, hops.bytes) = (*count + 1, hops.bytes + one.data.len());
                hops.leave(&one);
            } else if let Some(twin) = self.twin(turn, &message) {
                hops.owed.insert(twin);
                hops.leave(&one);
            } else {
                self.near_bytes += one.data.len() + NEAR_ENTRY_BYTES;
                self.near.insert((turn, one.ids.first()), one);
            }
        }
    }

    /// A failover in the middle of a hop leaves a message in two lanes.
    fn twin(&self, turn: Turn, message: &Message<'_>) -> Option<IdRange> {
        let same_turn =
            self.near.range((turn, MessageId::default())..).take_while(|((other, _), _)| *other == turn);
        let is_same = |other: Message<'_>| Message { ttl_ms: message.ttl_ms, ..other } == *message;
        same_turn.map(|(_, run)| run).find(|run| run.messages().any(is_same)).map(|run| run.ids)
    }
}

impl Leader {
    pub(super) fn turn_wheel(&mut self, context: &mut Context) {
        let Some(mut wheel) = self.wheel.take() else { return };
        let now_ms = context.now.unix_ms;
        let (mut ids, mut weight) = std::mem::take(&mut wheel.done);
        while let Some((_, left, its_weight, _)) =
            wheel.hopping.pop_front_if(|(index, ..)| *index <= self.copies.committed)
        {
            ids.insert_all(&left);
            weight += its_weight;
        }
        self.discard(ids, weight, None, false, context);
        wheel.wake_ms = None;
        if self.queue.placement.successor.is_some() {
            let at_ms = *wheel.paused_at_ms.get_or_insert(now_ms);
            wheel.wake_by(at_ms + PAUSE_PATIENCE_MS);
        } else {
            wheel.paused_at_ms = None;
            let mut hops = Hops::default();
            for lane in self.lanes_in_use() {
                self.empty_lane(lane, &mut wheel, &mut hops, context);
            }
            self.store_hops(hops, &mut wheel, context);
            self.route_due(&mut wheel, context);
        }
        if !wheel.done.0.is_empty() {
            context.woken.push(self.queue.id);
        }
        self.wheel = Some(wheel);
    }

    pub(super) fn is_wheel_due(&self) -> bool {
        let first = self.wheel.as_ref().and_then(|wheel| wheel.hopping.front());
        first.is_some_and(|(index, ..)| *index <= self.copies.committed)
    }

    /// The shortest waits first.
    fn lanes_in_use(&self) -> Vec<u8> {
        let next =
            |after: &u8| self.first_in_or_after(after.checked_sub(1)?).map(|ids| ids.first().priority());
        let first = self.ready.first_range().map(|ids| ids.first().priority());
        let mut lanes: Vec<_> = std::iter::successors(first, next).collect();
        lanes.sort_by_key(|lane| *lane != INTAKE);
        lanes
    }

    fn first_in_or_after(&self, lane: u8) -> Option<IdRange> {
        self.ready
            .ranges_from(MessageId { series: MessageId::series(lane, Default::default()), index: 0 })
            .next()
    }

    /// Takes from a lane the messages whose wait has ended.
    fn empty_lane(&mut self, lane: u8, wheel: &mut Wheel, hops: &mut Hops, context: &mut Context) {
        let now_ms = context.now.unix_ms;
        while let Some(first) = self.first_in_or_after(lane).filter(|ids| ids.first().priority() == lane) {
            let known =
                wheel.heads.get(&lane).filter(|(id, _)| *id == first.first()).map(|(_, at_ms)| *at_ms);
            if let Some(at_ms) = known.filter(|at_ms| *at_ms > now_ms) {
                return wheel.wake_by(at_ms);
            }
            if wheel.is_congested(hops, now_ms) {
                return;
            }
            let Some(run) = self.copies.contents.peek(first.first(), context) else {
                return self.read(&first.into(), RUN_BYTES, context);
            };
            let (ids, at_ms) = (first.take(run.ids.count), run.queued_at_ms + wait_ms(lane));
            if at_ms > now_ms && lane != INTAKE {
                wheel.heads.insert(lane, (first.first(), at_ms));
                if at_ms > now_ms + NEAR_MS {
                    self.copies.contents.take(ids, context);
                }
                return wheel.wake_by(at_ms);
            }
            self.ready.remove(ids);
            if let Some(run) = self.copies.contents.take(ids, context) {
                wheel.sort(run, hops, now_ms);
            }
        }
    }

    /// The old ids are settled only when the new ones are safe, so that no copy is ever without the messages.
    fn store_hops(&mut self, hops: Hops, wheel: &mut Wheel, context: &mut Context) {
        if hops.left.0.is_empty() {
            return;
        }
        if !hops.owed.is_empty() {
            self.record(Some(change::Kind::Owe(hops.owed)), true, context);
        }
        for ((lane, persistent), (count, data)) in hops.lanes {
            let (ids, queued_at_ms) = (self.new_ids(lane, count), context.now.unix_ms);
            let mut rest = Run { ids, queued_at_ms, ttl_ms: None, persistent, data: data.into() };
            self.copies.contents.ledger.summary.weight += rest.weight();
            let per_run = (count * RUN_BYTES as u64).div_ceil(rest.data.len() as u64);
            while !rest.ids.is_empty() {
                self.store(rest.split_to(per_run), None, None, wait_ms(lane) <= NEAR_MS, context);
            }
            self.ready.insert(ids);
            wheel.wake_by(queued_at_ms + wait_ms(lane));
        }
        wheel.hopping.push_back((self.copies.index(), hops.left.0, hops.left.1, hops.bytes));
    }

    fn route_due(&mut self, wheel: &mut Wheel, context: &mut Context) {
        while self.burying_bytes < ROUTING_BYTES
            && let Some(first) = wheel.near.first_entry()
        {
            let due_ms = first.key().0.due_ms;
            if due_ms > context.now.unix_ms {
                return wheel.wake_by(due_ms);
            }
            let run = first.remove();
            wheel.near_bytes -= run.data.len() + NEAR_ENTRY_BYTES;
            self.burying_bytes += run.data.len();
            self.traffic.delivered += 1;
            let (queue, reason) = (self.queue.clone(), DeathReason::Expired);
            context.out.dead_letters.push(DeadLetters { queue, reason, run });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lane_ends_in_time_and_leaves_an_eighth_at_most() {
        assert_eq!(lane_within(SHORTEST_WAIT_MS - 1), None);
        for ms in (SHORTEST_WAIT_MS..5000).chain((13..=32).map(|bits| (1 << bits) - 1)) {
            let wait = wait_ms(lane_within(ms).unwrap());
            assert!(wait <= ms && ms - wait <= ms / 8, "{wait} ms for {ms}");
        }
    }
}

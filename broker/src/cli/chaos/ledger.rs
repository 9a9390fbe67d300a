//! The record of what clients sent and saw, and the judgement of it. Times count from the run's start.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use crate::cli::client::Unconfirmed;

const TIMELINE_STEP: Duration = Duration::from_millis(50);

/// One publishing connection. A node that comes back gets a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PublisherId(pub usize);

/// One send of one message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sent {
    pub publisher: PublisherId,
    pub number: usize,
    /// 0 unless it is a resend.
    pub attempt: u8,
}

#[derive(Clone, Copy, Default)]
struct Fate {
    confirmed: bool,
    delivered: bool,
    delivered_unflagged: bool,
    /// Which send was delivered last, and to which of the consumers that follow one another.
    seen: Option<(u8, u16)>,
    sends: u8,
}

#[derive(Default)]
struct Publisher {
    node: usize,
    added: Duration,
    /// When its node became the target of a fault, which excuses a closed channel and missing answers.
    hit: Option<Duration>,
    messages: Vec<Fate>,
    unconfirmed: Unconfirmed<(PublisherId, usize)>,
    /// What it has sent, from the oldest that may be unconfirmed.
    sent: VecDeque<(PublisherId, usize)>,
    newest_delivered: usize,
    last_confirm: Duration,
    /// The longest time without a confirm that ended in each step of the timeline.
    gaps: Vec<Range<Duration>>,
    last_answer_was_nack: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    pub published: u64,
    pub confirmed: u64,
    pub nacked: u64,
    /// Distinct messages.
    pub delivered: u64,
    /// Confirmed, and not delivered.
    pub lost: u64,
    /// Deliveries after a message's first, which are allowed.
    pub duplicated: u64,
    /// First deliveries that came after a later message of the same publisher.
    pub out_of_order: u64,
    /// Deliveries without the redelivered flag, beyond one for each message.
    pub unflagged_repeats: u64,
    pub resent: u64,
    /// Messages of which one consumer got both the first send and a resend.
    pub queued_twice: u64,
    /// Deliveries of something that nobody published.
    pub damaged: u64,
    /// Publishes through surviving nodes with neither an ack nor a nack.
    pub unanswered: u64,
    pub answered_twice: u64,
    /// Publishers on surviving nodes whose last answer was a nack.
    pub left_refused: u64,
    /// Why clients on surviving nodes lost their channels.
    pub closed_channels: Vec<String>,
    /// The longest that a publisher on a surviving node went without a confirm.
    pub pause_seconds: f64,
}

/// Messages in each step of time.
#[derive(Clone, Serialize)]
pub struct Timeline {
    pub step_seconds: f64,
    pub confirmed: Vec<u32>,
    pub delivered: Vec<u32>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { step_seconds: TIMELINE_STEP.as_secs_f64(), confirmed: Vec::new(), delivered: Vec::new() }
    }
}

fn step_of(time: Duration) -> usize {
    (time.as_millis() / TIMELINE_STEP.as_millis()) as usize
}

fn count_at(counts: &mut Vec<u32>, now: Duration) {
    counts.resize(counts.len().max(step_of(now) + 1), 0);
    counts[step_of(now)] += 1;
}

impl Publisher {
    fn end_gap(&mut self, now: Duration) {
        let gap = std::mem::replace(&mut self.last_confirm, now)..now;
        match self.gaps.last_mut().filter(|last| step_of(last.end) == step_of(now)) {
            _ if self.hit.is_some() => {}
            Some(last) if last.end - last.start < gap.end - gap.start => *last = gap,
            Some(_) => {}
            None => self.gaps.push(gap),
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    pub timeline: Timeline,
    /// How many messages may have gone to a consumer that never read them, and so come late and flagged.
    maybe_unread: u64,
    consumer: u16,
    publishers: Vec<Publisher>,
    /// Holds the running counts. What depends on who survived is added by [`Self::totals`].
    counts: Totals,
}

impl Ledger {
    pub fn add_publisher(&mut self, node: usize, now: Duration) -> PublisherId {
        self.publishers.push(Publisher { node, added: now, last_confirm: now, ..Publisher::default() });
        PublisherId(self.publishers.len() - 1)
    }

    pub fn node_hit(&mut self, node: usize, now: Duration) {
        for publisher in self.publishers.iter_mut().filter(|publisher| publisher.node == node) {
            publisher.hit.get_or_insert(now);
        }
    }

    pub fn consumer_replaced(&mut self, prefetch: u64) {
        self.maybe_unread += prefetch;
        self.consumer = self.consumer.wrapping_add(1);
    }

    pub fn publisher_closed(&mut self, id: PublisherId, reason: String) {
        if self.publishers[id.0].hit.is_none() {
            self.counts.closed_channels.push(reason);
        }
    }

    pub fn consumer_closed(&mut self, reason: String) {
        if !self.counts.closed_channels.contains(&reason) {
            self.counts.closed_channels.push(reason);
        }
    }

    pub fn publish(&mut self, id: PublisherId) -> Sent {
        let messages = &mut self.publishers[id.0].messages;
        let number = messages.len();
        messages.push(Fate::default());
        self.counts.published += 1;
        self.send(id, (id, number))
    }

    /// What this publisher has had no confirm for, in order.
    pub fn give_up(&mut self, id: PublisherId) -> Vec<(PublisherId, usize)> {
        let sent = std::mem::take(&mut self.publishers[id.0].sent);
        sent.into_iter().filter(|message| !self.is_confirmed(*message)).collect()
    }

    pub fn resend(&mut self, through: PublisherId, message: (PublisherId, usize)) -> Sent {
        self.counts.resent += 1;
        self.send(through, message)
    }

    fn send(&mut self, through: PublisherId, (publisher, number): (PublisherId, usize)) -> Sent {
        while self.publishers[through.0].sent.front().is_some_and(|oldest| self.is_confirmed(*oldest)) {
            self.publishers[through.0].sent.pop_front();
        }
        self.publishers[through.0].unconfirmed.push((publisher, number));
        self.publishers[through.0].sent.push_back((publisher, number));
        let sends = &mut self.publishers[publisher.0].messages[number].sends;
        Sent { publisher, number, attempt: std::mem::replace(sends, sends.wrapping_add(1)) }
    }

    fn is_confirmed(&self, (publisher, number): (PublisherId, usize)) -> bool {
        self.publishers[publisher.0].messages[number].confirmed
    }

    pub fn answer(&mut self, id: PublisherId, tag: u64, multiple: bool, accepted: bool, now: Duration) {
        let (mut answered, counts) = (Vec::new(), &mut self.counts);
        let awaited =
            self.publishers[id.0].unconfirmed.settle(tag, multiple, |message| answered.push(message));
        for (origin, number) in answered {
            let fate = &mut self.publishers[origin.0].messages[number];
            counts.nacked += u64::from(!accepted);
            if accepted && !std::mem::replace(&mut fate.confirmed, true) {
                count_at(&mut self.timeline.confirmed, now);
                counts.confirmed += 1;
                counts.lost += u64::from(!fate.delivered);
            }
        }
        let publisher = &mut self.publishers[id.0];
        counts.answered_twice += u64::from(!awaited);
        publisher.last_answer_was_nack = !accepted;
        if accepted {
            publisher.end_gap(now);
        }
    }

    /// Ends the gap of a publisher whose confirms never came back.
    pub fn publishing_stopped(&mut self, now: Duration) {
        self.publishers.iter_mut().for_each(|publisher| publisher.end_gap(now));
    }

    /// `message` is what the body says that it is, if it is intact.
    pub fn deliver(&mut self, message: Option<Sent>, redelivered: bool, now: Duration) {
        count_at(&mut self.timeline.delivered, now);
        let counts = &mut self.counts;
        let known = message.and_then(|Sent { publisher: id, number, attempt }| {
            let publisher = self.publishers.get_mut(id.0)?;
            Some((publisher.messages.get_mut(number)?, &mut publisher.newest_delivered, number, attempt))
        });
        let Some((fate, newest, number, attempt)) = known else {
            counts.damaged += 1;
            return;
        };
        if fate.delivered {
            counts.duplicated += 1;
        } else {
            counts.delivered += 1;
            counts.lost -= u64::from(fate.confirmed);
            let excused = number < *newest && redelivered && self.maybe_unread > 0;
            self.maybe_unread -= u64::from(excused);
            counts.out_of_order += u64::from(number < *newest && !excused);
            *newest = number.max(*newest);
        }
        if let Some((_, consumer)) =
            fate.seen.replace((attempt, self.consumer)).filter(|(other, _)| *other != attempt)
        {
            // A consumer that died with the leader may have had a send that the queue then lost, unconfirmed.
            counts.queued_twice += u64::from(consumer == self.consumer);
            fate.delivered_unflagged = false;
        }
        counts.unflagged_repeats += u64::from(fate.delivered_unflagged && !redelivered);
        fate.delivered = true;
        fate.delivered_unflagged |= !redelivered;
    }

    pub fn unconfirmed(&self, id: PublisherId) -> usize {
        self.publishers[id.0].unconfirmed.len()
    }

    /// Messages that are confirmed and not yet delivered.
    pub fn backlog(&self) -> u64 {
        self.counts.lost
    }

    /// Grows with each answer and each first delivery.
    pub fn progress(&self) -> u64 {
        self.counts.confirmed + self.counts.nacked + self.counts.delivered
    }

    /// The longest gap between one publisher's confirms that ended in these seconds, before any fault hit it.
    pub fn longest_pause(&self, seconds: Range<f64>) -> Option<f64> {
        let spared = |publisher: &&Publisher| {
            let hit = publisher.hit.map_or(f64::INFINITY, |hit| hit.as_secs_f64());
            seconds.start == 0.0 || (publisher.added.as_secs_f64() <= seconds.start && hit > seconds.start)
        };
        let gaps = self.publishers.iter().filter(spared).flat_map(|publisher| &publisher.gaps);
        let within = gaps.filter(|gap| seconds.contains(&gap.end.as_secs_f64()));
        within.map(|gap| (gap.end - gap.start).as_secs_f64()).reduce(f64::max)
    }

    pub fn totals(&self) -> Totals {
        let mut totals = self.counts.clone();
        for publisher in self.publishers.iter().filter(|publisher| publisher.hit.is_none()) {
            totals.unanswered += publisher.unconfirmed.len() as u64;
            totals.left_refused += u64::from(publisher.last_answer_was_nack);
        }
        totals.pause_seconds = self.longest_pause(0.0..f64::INFINITY).unwrap_or(0.0);
        totals
    }
}

impl Totals {
    /// One line for each promise that was broken.
    pub fn violations(&self) -> Vec<String> {
        let counted = [
            (self.lost, "confirmed messages were lost"),
            (self.out_of_order, "messages were first delivered out of order"),
            (self.unflagged_repeats, "repeats lacked the redelivered flag"),
            (self.queued_twice, "resent messages were queued twice"),
            (self.damaged, "deliveries were damaged"),
            (self.unanswered, "publishes on surviving nodes were never answered"),
            (self.answered_twice, "acks or nacks named a publish that was not waiting for one"),
            (self.left_refused, "publishers on surviving nodes were still being nacked at the end"),
        ];
        let counted =
            counted.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        let idle = (self.confirmed == 0).then(|| "nothing was confirmed, so nothing was tested".to_owned());
        counted.chain(self.closed_channels.iter().cloned()).chain(idle).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Duration = Duration::ZERO;

    /// A publisher on node 0 with three messages, of which the first `confirmed` are confirmed.
    fn three_published(confirmed: u64) -> (Ledger, PublisherId) {
        let mut ledger = Ledger::default();
        let id = ledger.add_publisher(0, START);
        assert_eq!([(); 3].map(|()| ledger.publish(id).number), [0, 1, 2]);
        ledger.answer(id, confirmed, true, true, START);
        (ledger, id)
    }

    fn deliver(ledger: &mut Ledger, deliveries: &[(usize, bool)]) -> Totals {
        deliveries.iter().for_each(|&(number, flag)| {
            ledger.deliver(Some(Sent { publisher: PublisherId(0), number, attempt: 0 }), flag, START)
        });
        ledger.totals()
    }

    fn violations_after(deliveries: &[(usize, bool)]) -> Vec<String> {
        deliver(&mut three_published(3).0, deliveries).violations()
    }

    #[test]
    fn flagged_repeats_are_allowed_in_any_order() {
        let totals =
            deliver(&mut three_published(3).0, &[(0, false), (1, true), (0, true), (2, false), (1, false)]);
        assert_eq!((totals.delivered, totals.duplicated, totals.violations()), (3, 2, vec![]));
    }

    #[test]
    fn confirmed_message_must_be_delivered() {
        assert_eq!(violations_after(&[(0, false), (2, false)]), ["1 confirmed messages were lost"]);
    }

    #[test]
    fn first_deliveries_must_keep_their_order() {
        let violations = violations_after(&[(0, false), (2, false), (1, true)]);
        assert_eq!(violations, ["1 messages were first delivered out of order"]);
    }

    #[test]
    fn replaced_consumer_excuses_only_flagged_latecomers() {
        for (flagged, expected) in [(true, 0), (false, 1)] {
            let (mut ledger, _) = three_published(3);
            ledger.consumer_replaced(1);
            assert_eq!(deliver(&mut ledger, &[(0, false), (2, false), (1, flagged)]).out_of_order, expected);
        }
    }

    #[test]
    fn only_one_delivery_may_lack_the_flag() {
        let violations = violations_after(&[(0, false), (1, false), (2, false), (1, false)]);
        assert_eq!(violations, ["1 repeats lacked the redelivered flag"]);
    }

    #[test]
    fn message_that_nobody_published_is_damage() {
        let violations = violations_after(&[(0, false), (1, false), (2, false), (3, false)]);
        assert_eq!(violations, ["1 deliveries were damaged"]);
    }

    #[test]
    fn delivery_may_precede_its_confirm_and_a_nacked_message_may_vanish() {
        let (mut ledger, id) = three_published(1);
        deliver(&mut ledger, &[(0, false), (2, false)]);
        ledger.answer(id, 2, false, false, START);
        assert_eq!(ledger.totals().left_refused, 1);
        ledger.answer(id, 3, true, true, START);
        let totals = ledger.totals();
        assert_eq!((totals.confirmed, totals.nacked, totals.violations()), (2, 1, vec![]));
    }

    #[test]
    fn second_answer_is_caught() {
        let (mut ledger, id) = three_published(3);
        ledger.answer(id, 2, false, true, START);
        assert_eq!((ledger.totals().answered_twice, ledger.totals().confirmed), (1, 3));
    }

    #[test]
    fn fault_excuses_its_own_node_from_all_but_loss() {
        let (mut ledger, id) = three_published(1);
        ledger.node_hit(1, START);
        ledger.publisher_closed(id, "closed early".into());
        assert_eq!((ledger.totals().unanswered, ledger.totals().closed_channels.len()), (2, 1));
        ledger.node_hit(0, START);
        ledger.publisher_closed(id, "closed by the fault".into());
        assert_eq!(ledger.totals().violations(), ["1 confirmed messages were lost", "closed early"]);

        let returned = ledger.add_publisher(0, START);
        ledger.publish(returned);
        assert_eq!(ledger.totals().unanswered, 1);
    }

    #[test]
    fn pause_runs_from_confirm_to_confirm_or_to_the_end() {
        let (mut ledger, id) = three_published(1);
        ledger.answer(id, 2, false, false, Duration::from_secs(1));
        ledger.answer(id, 3, false, true, Duration::from_secs(2));
        assert_eq!(ledger.totals().pause_seconds, 2.0);
        ledger.publishing_stopped(Duration::from_secs(7));
        assert_eq!(ledger.totals().pause_seconds, 5.0);
    }

    #[test]
    fn run_without_confirms_proves_nothing() {
        assert_eq!(Ledger::default().totals().violations().len(), 1);
    }
}

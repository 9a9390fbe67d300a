//! Gives each publish of a channel exactly one ack or nack, in as few frames as possible. Pure.

use std::{collections::VecDeque, ops::Range};

use leveret_proto::amqp::Method;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Open,
    Ack,
    Nack,
    Told,
}

#[derive(Default)]
pub struct Confirms {
    /// The client has been told of every tag up to this one.
    told: u64,
    fates: VecDeque<Fate>,
    /// Decided since the last `flush`.
    fresh: Vec<Range<u64>>,
}

fn confirm(fate: Fate, delivery_tag: u64, multiple: bool) -> Method<'static> {
    match fate {
        Fate::Nack => Method::BasicNack { delivery_tag, multiple, requeue: false },
        _ => Method::BasicAck { delivery_tag, multiple },
    }
}

impl Confirms {
    pub fn next_tag(&mut self) -> u64 {
        self.fates.push_back(Fate::Open);
        self.told + self.fates.len() as u64
    }

    pub fn decide(&mut self, tags: Range<u64>, accepted: bool) {
        if !tags.is_empty() {
            let at = |tag: u64| (tag - self.told - 1) as usize;
            let fates = self.fates.range_mut(at(tags.start)..at(tags.end));
            fates.for_each(|fate| *fate = if accepted { Fate::Ack } else { Fate::Nack });
            self.fresh.push(tags);
        }
    }

    pub fn flush(&mut self, mut send: impl FnMut(Method<'static>)) {
        while let Some(&fate) = self.fates.front().filter(|fate| **fate != Fate::Open) {
            let count = self.fates.iter().take_while(|next| **next == fate).count();
            self.fates.drain(..count);
            self.told += count as u64;
            if fate != Fate::Told {
                send(confirm(fate, self.told, count > 1));
            }
        }
        // These are behind a publish that is still open, so `multiple` cannot cover them.
        for tag in self.fresh.drain(..).flat_map(|tags| tags.start.max(self.told + 1)..tags.end) {
            send(confirm(
                std::mem::replace(&mut self.fates[(tag - self.told - 1) as usize], Fate::Told),
                tag,
                false,
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_publish_delays_no_other_and_none_is_answered_twice() {
        let (mut confirms, mut sent) = (Confirms::default(), Vec::new());
        (0..6).for_each(|_| _ = confirms.next_tag());
        confirms.decide(3..4, false);
        confirms.flush(|method| sent.push(method));
        confirms.decide(1..3, true);
        confirms.decide(4..5, true);
        confirms.decide(5..7, false);
        confirms.flush(|method| sent.push(method));
        let expected =
            [(Fate::Nack, 3, false), (Fate::Ack, 2, true), (Fate::Ack, 4, false), (Fate::Nack, 6, true)];
        assert_eq!(sent, expected.map(|(fate, tag, multiple)| confirm(fate, tag, multiple)));
    }
}

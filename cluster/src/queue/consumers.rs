//! Who holds which of a queue's messages, and whose turn is next.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use leveret_proto::{
    ConsumerId, IdRange, IdSet, NodeId,
    queue::{Steer, Subscription, Weight, steer},
};

/// How many bytes may be on their way to one consumer's socket.
pub const DELIVERY_WINDOW_BYTES: u64 = 1 << 20;

pub type Key = (NodeId, ConsumerId);

#[derive(Default)]
pub struct Consumers {
    holders: BTreeMap<Key, Holder>,
    /// The consumers that have room: by priority, and then whoever has waited longest.
    rotation: BTreeSet<(Reverse<i64>, u64, Key)>,
    /// Gated consumers with a grant.
    granted: Vec<Key>,
    last_turn: u64,
    count: u64,
    exclusive: bool,
    single_active: bool,
    active: Option<Key>,
    held_count: u64,
    held_weight: Weight,
}

#[derive(Default)]
pub struct Held {
    pub ids: IdSet,
    pub weight: Weight,
}

#[derive(Default)]
struct Holder {
    held: Held,
    consumer: Option<Consumer>,
}

struct Consumer {
    subscription: Subscription,
    joined: u64,
    /// Its place in the rotation, which it keeps while it has no room.
    turn: u64,
    bytes_under_way: u64,
    gate: Gate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Gate {
    Open,
    Shut,
    /// It keeps its turn until the channel answers.
    Asked,
    /// The channel is full, or slow to answer.
    PutOff,
    Granted(u32),
}

/// What the consumer whose turn it is can take.
pub struct Room {
    pub key: Key,
    pub messages: u64,
    pub bytes: u64,
    /// It needs a grant first, which may have been asked for already.
    pub must_ask: bool,
}

impl Holder {
    fn room(&self, key: Key) -> Option<Room> {
        let consumer = self.consumer.as_ref()?;
        let prefetch = u64::from(consumer.subscription.prefetch);
        let free = if prefetch == 0 { u64::MAX } else { prefetch.saturating_sub(self.held.ids.len()) };
        let messages = match consumer.gate {
            Gate::Open | Gate::Shut | Gate::Asked => free,
            Gate::PutOff => 0,
            Gate::Granted(count) => free.min(count.into()),
        };
        let bytes = DELIVERY_WINDOW_BYTES.saturating_sub(consumer.bytes_under_way);
        (messages > 0 && bytes > 0).then_some(Room {
            key,
            messages,
            bytes,
            must_ask: matches!(consumer.gate, Gate::Shut | Gate::Asked),
        })
    }

    fn place(&self, key: Key) -> Option<(Reverse<i64>, u64, Key)> {
        let consumer = self.room(key).and(self.consumer.as_ref())?;
        Some((Reverse(consumer.subscription.priority), consumer.turn, key))
    }
}

impl Consumers {
    pub fn new(single_active: bool) -> Self {
        Self { single_active, ..Self::default() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn held_count(&self) -> u64 {
        self.held_count
    }

    pub fn held_weight(&self) -> Weight {
        self.held_weight
    }

    /// How many consumers could take a message now.
    pub fn available(&self) -> u64 {
        if self.single_active { 1 } else { self.rotation.len() as u64 }
    }

    pub fn admits(&self, subscription: &Subscription) -> bool {
        !self.exclusive && !(subscription.exclusive && (self.count > 0 || self.single_active))
    }

    pub fn subscribe(&mut self, key: Key, subscription: Subscription) {
        self.cancel(key);
        self.last_turn += 1;
        let (turn, gate) = (self.last_turn, if subscription.gated { Gate::Shut } else { Gate::Open });
        self.count += 1;
        self.exclusive |= subscription.exclusive;
        self.edit(key, |holder| {
            holder.consumer = Some(Consumer { subscription, joined: turn, turn, bytes_under_way: 0, gate });
        });
    }

    /// Returns whether it was subscribed.
    pub fn cancel(&mut self, key: Key) -> bool {
        let Some(consumer) = self.edit(key, |holder| holder.consumer.take()) else { return false };
        self.count -= 1;
        self.exclusive &= !consumer.subscription.exclusive;
        self.active.take_if(|active| *active == key);
        true
    }

    pub fn remove(&mut self, key: Key) -> Held {
        self.cancel(key);
        self.edit(key, |holder| std::mem::take(&mut holder.held))
    }

    pub fn remove_node(&mut self, node: NodeId) -> Held {
        let of_node = self.holders.range((node, ConsumerId(0))..=(node, ConsumerId(u64::MAX)));
        let mut all = Held::default();
        for key in of_node.map(|(key, _)| *key).collect::<Vec<_>>() {
            let held = self.remove(key);
            all.ids.insert_all(&held.ids);
            all.weight += held.weight;
        }
        all
    }

    pub fn steer(&mut self, node: NodeId, steer: &Steer) {
        let key = (node, steer.consumer);
        self.edit_consumer(key, |consumer| match steer.kind {
            Some(steer::Kind::Credit(bytes)) => {
                consumer.bytes_under_way = consumer.bytes_under_way.saturating_sub(bytes)
            }
            Some(steer::Kind::Grant(0)) if consumer.gate == Gate::Asked => consumer.gate = Gate::PutOff,
            Some(steer::Kind::Grant(count @ 1..)) if consumer.gate != Gate::Open => {
                consumer.gate = Gate::Granted(count)
            }
            Some(steer::Kind::Gated(gated)) => consumer.gate = if gated { Gate::Shut } else { Gate::Open },
            _ => {}
        });
        if let Some(steer::Kind::Grant(1..)) = steer.kind {
            self.granted.push(key);
        }
    }

    pub fn next(&mut self) -> Option<Room> {
        let key = if self.single_active { self.active()? } else { self.rotation.first()?.2 };
        self.holders.get(&key)?.room(key)
    }

    /// How many messages the consumers would take at once, as far as that is certain.
    pub fn total_room(&mut self) -> u64 {
        let active = self.single_active.then(|| self.active()).flatten();
        let keys = self
            .rotation
            .iter()
            .map(|(.., key)| *key)
            .filter(|key| active.is_none_or(|active| active == *key));
        let rooms = keys.filter_map(|key| self.holders.get(&key)?.room(key)).filter(|room| !room.must_ask);
        rooms.map(|room| room.messages).fold(0, u64::saturating_add)
    }

    /// After a failover, the consumer that was active is the one that holds messages.
    pub fn single_active(&self) -> Option<Key> {
        let ranked = self.holders.iter().filter_map(|(key, holder)| {
            Some((holder.held.ids.is_empty(), holder.consumer.as_ref()?.joined, *key))
        });
        self.single_active.then(|| self.active.or_else(|| ranked.min().map(|(.., key)| key)))?
    }

    fn active(&mut self) -> Option<Key> {
        self.active = self.single_active();
        self.active
    }

    /// Of the next `count` consumers, those whose channels have to be asked now. They count as asked.
    pub fn ask(&mut self, count: u64) -> Vec<Room> {
        let mut keys = match self.single_active {
            true => Vec::from_iter(self.active()),
            false => self.rotation.iter().take(count as usize).map(|(.., key)| *key).collect(),
        };
        keys.retain(|key| self.replace_gate(*key, Gate::Shut, Gate::Asked));
        keys.into_iter().filter_map(|key| self.holders.get(&key)?.room(key)).collect()
    }

    /// Consumers whose channels have not answered lose their turns.
    pub fn stop_waiting(&mut self) {
        for key in self.rotation.iter().map(|(.., key)| *key).collect::<Vec<_>>() {
            self.replace_gate(key, Gate::Asked, Gate::PutOff);
        }
    }

    fn replace_gate(&mut self, key: Key, old: Gate, new: Gate) -> bool {
        self.edit(key, |holder| {
            let consumer = holder.consumer.as_mut().filter(|consumer| consumer.gate == old);
            consumer.map(|consumer| consumer.gate = new).is_some()
        })
    }

    /// Takes back all grants, and returns whose they were.
    pub fn revoke_grants(&mut self) -> Vec<Key> {
        let granted = std::mem::take(&mut self.granted);
        for key in &granted {
            self.edit_consumer(*key, |consumer| {
                if let Gate::Granted(_) = consumer.gate {
                    consumer.gate = Gate::Shut;
                }
            });
        }
        granted
    }

    /// Holds messages that were sent to a consumer, and moves it to the back of the rotation.
    pub fn delivered(&mut self, key: Key, ids: IdRange, weight: Weight, bytes: u64) {
        self.last_turn += 1;
        let turn = self.last_turn;
        self.edit(key, |holder| {
            holder.held.ids.insert(ids);
            holder.held.weight += weight;
            if let Some(consumer) = &mut holder.consumer {
                (consumer.turn, consumer.bytes_under_way) = (turn, consumer.bytes_under_way + bytes);
                if let Gate::Granted(count) = &mut consumer.gate {
                    *count = count.saturating_sub(ids.count as u32);
                }
            }
        });
    }

    pub fn hold(&mut self, key: Key, ids: impl Iterator<Item = IdRange>, weight: Weight) {
        self.edit(key, |holder| {
            holder.held.ids.extend(ids);
            holder.held.weight += weight;
        });
    }

    /// Takes from one holder those of `ids` that it has. `weight` is that of all `ids`.
    pub fn take(&mut self, key: Key, ids: &IdSet, weight: Weight) -> IdSet {
        self.edit(key, |holder| {
            let own = holder.held.ids.among(ids);
            holder.held.ids.remove_all(&own);
            holder.held.weight -= if holder.held.ids.is_empty() {
                holder.held.weight
            } else {
                weight.share(own.len(), ids.len())
            };
            own
        })
    }

    pub fn take_from_all(&mut self, ids: &IdSet, weight: Weight) {
        for key in self.holders.keys().copied().collect::<Vec<_>>() {
            self.take(key, ids, weight);
        }
    }

    pub fn all_held(&self) -> impl Iterator<Item = IdRange> {
        self.holders.values().flat_map(|holder| holder.held.ids.ranges())
    }

    pub fn held_among(&self, ids: IdRange) -> IdSet {
        self.holders
            .values()
            .flat_map(|holder| holder.held.ids.within(ids))
            .map(|(range, ())| range)
            .collect()
    }

    fn edit_consumer(&mut self, key: Key, edit: impl FnOnce(&mut Consumer)) {
        self.edit(key, |holder| holder.consumer.as_mut().map(edit));
    }

    /// The one way to change a holder, which keeps the rotation and the totals true.
    fn edit<T>(&mut self, key: Key, edit: impl FnOnce(&mut Holder) -> T) -> T {
        let holder = self.holders.entry(key).or_default();
        let before = holder.place(key);
        self.held_count -= holder.held.ids.len();
        self.held_weight -= holder.held.weight;
        let result = edit(holder);
        self.held_count += holder.held.ids.len();
        self.held_weight += holder.held.weight;
        let after = holder.place(key);
        if holder.consumer.is_none() && holder.held.ids.is_empty() {
            self.held_weight -= holder.held.weight;
            self.holders.remove(&key);
        }
        if before != after {
            before.inspect(|place| _ = self.rotation.remove(place));
            self.rotation.extend(after);
        }
        result
    }
}

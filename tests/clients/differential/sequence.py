"""One seeded sequence of calls.

It avoids what has no single right outcome: two queues that race for one prefetch slot, the turn among equal
consumers that have limits, times to live between 0 and an hour, and transactions whose parts affect each other.
"""

import random
from dataclasses import dataclass, field
from typing import Any

from client import Client, Method
from lockstep import Lockstep
from pika import spec
from vocabulary import REPLY_TO, Vocabulary

CLIENTS = ["a", "b", "c"]
# A delivery: its consumer, and how many that consumer had before it.
Delivery = tuple[str, int]


@dataclass
class Channel:
    """What the sequence knows of a client's channel."""

    # Whether each consumer, present or past, has to acknowledge.
    acknowledges: dict[str, bool] = field(default_factory=dict)
    consumers: list[str] = field(default_factory=list)
    unacked: list[Delivery] = field(default_factory=list)
    uncommitted: list[Delivery] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    transactional: bool = False
    # The kind of work that the open transaction holds.
    work: str | None = None
    shares_prefetch: bool = False


class Sequence:
    def __init__(self, seed: int, prefix: str, lockstep: Lockstep) -> None:
        self.random = random.Random(seed)
        self.words = Vocabulary(self.random, prefix)
        self.lockstep = lockstep
        # RabbitMQ's quorum queues count whoever holds a message as a consumer.
        lockstep.counts_consumers = not self.words.uses("quorum queues")
        self.channels = {name: Channel() for name in CLIENTS}
        self.client = CLIENTS[0]
        self.addresses: list[str] = []
        self.has_policy = False
        self.serial = 0

    @property
    def channel(self) -> Channel:
        return self.channels[self.client]

    def run(self, steps: int) -> None:
        uses = self.words.uses
        weights = {
            self.publish: 14,
            self.settle: 8,
            self.get: 3,
            self.consume: 3,
            self.cancel: 1,
            self.declare_queue: 0 if uses("quorum queues") else 1.5,
            self.declare_exchange: 0.7,
            self.bind: 2,
            self.remove: 1.2 * uses("removals"),
            self.prefetch: 2 * uses("prefetch"),
            self.transact: 4 * uses("transactions"),
            self.confirm: 1.5 * uses("confirms"),
            self.give_back: 1.2,
            # RabbitMQ fixes a message's time to live as it arrives, and Leveret follows later policies.
            self.set_policy: 0.7 * (uses("policies") and not uses("expiry")),
            self.reply: 3 * uses("direct replies"),
            self.misbehave: 1.5 * uses("mistakes"),
        }
        opening = [self.declare_exchange] * 3 + [self.declare_queue] * 3 + [self.bind] * 4
        opening += [self.set_policy] * uses("policies")
        try:
            for action in opening + self.random.choices(list(weights), list(weights.values()), k=steps):
                self.client = self.random.choices(CLIENTS, [4, 2, 1])[0]
                action()
            self.drain()
        finally:
            for broker in self.lockstep.brokers if self.has_policy else []:
                broker.manage("DELETE", "policies/{vhost}/sequence")
            self.lockstep.clean_up(self.words.queues + list(self.lockstep.queues), self.words.exchanges)

    def step(self, method: Method, content: Any = None) -> list[dict[str, Any]]:
        """Returns the replies."""
        said = self.lockstep.step(self.client, method, content)
        self.learn(said)
        return said[f"{self.client} replies"]

    def learn(self, said: dict[str, list[Any]]) -> None:
        for stream, entries in said.items():
            name, kind, *rest = stream.split()
            for entry in entries if kind == "to" else []:
                channel, holder = self.channels[name], rest[0]
                if entry["method"] == "Basic.Cancel":
                    channel.consumers = [tag for tag in channel.consumers if tag != holder]
                    continue
                channel.counts[holder] = channel.counts.get(holder, 0) + 1
                if channel.acknowledges.get(holder, channel.acknowledges.get("")):
                    channel.unacked.append((holder, channel.counts[holder] - 1))
                if entry.get("reply_to", "").startswith(REPLY_TO):
                    self.addresses.append(entry["reply_to"])
        self.channels |= {name: Channel() for name in CLIENTS if not self.lockstep.is_working(name)}

    def queue(self) -> str:
        existing = list(self.lockstep.queues)
        if self.words.slips() or not existing:
            return self.random.choice([*self.words.queues, ""])
        return self.random.choice(existing)

    def declare_queue(self) -> None:
        method = self.words.queue_declare()
        self.step(method)
        if method.nowait and self.lockstep.is_working(self.client):
            self.step(spec.Queue.Declare(queue=method.queue, passive=True))

    def declare_exchange(self) -> None:
        self.step(self.words.exchange_declare())

    def bind(self) -> None:
        self.step(self.words.bind(self.queue()))

    def remove(self) -> None:
        self.step(self.words.removal(self.queue()))

    def begin(self, work: str, alone: bool) -> None:
        """Ends the open transaction first, if this work may not share it."""
        if self.channel.transactional and self.channel.work and (alone or self.channel.work != work):
            self.end_transaction()
        self.channel.work = work if self.channel.transactional else None

    def publish(self) -> None:
        # RabbitMQ's quorum queues line up requeued messages as they came back. One message alone has no order.
        if self.words.uses("quorum queues") and (
            self.lockstep.ready or any(channel.unacked for channel in self.channels.values())
        ):
            return
        self.begin("publish", alone=any(map(self.words.uses, ["priorities", "limits", "expiry", "policies"])))
        self.step(*self.words.publish(self.queue()))
        # RabbitMQ fails a commit if a queue has gone since the publish.
        if self.channel.transactional and (self.words.uses("removals") or self.words.uses("lifetimes")):
            self.end_transaction()

    def get(self) -> None:
        if not self.channel.shares_prefetch:
            self.channel.acknowledges["get"] = self.words.chance(0.7)
            self.step(spec.Basic.Get(queue=self.queue(), no_ack=not self.channel.acknowledges["get"]))

    def consume(self) -> None:
        channel, chance = self.channel, self.words.chance
        if channel.shares_prefetch and channel.acknowledges:
            return
        self.serial += 1
        tag, no_ack = "" if chance(0.2) else f"consumer{self.serial}", chance(0.2)
        distinct = self.words.uses("prefetch") or self.words.uses("quorum queues") or chance(0.2)
        arguments = {"x-priority": self.random.randint(-3, 3) * 100 + self.serial} if distinct else {}
        exclusive = chance(0.1) and not self.words.uses("quorum queues")
        channel.acknowledges[tag] = not no_ack
        nowait = bool(tag) and chance(0.1)
        replies = self.step(spec.Basic.Consume(0, self.queue(), tag, False, no_ack, exclusive, nowait, arguments))
        tag = replies[0].get("consumer_tag", tag) if replies else tag
        channel.acknowledges[tag] = not no_ack
        channel.consumers.append(tag)

    def cancel(self) -> None:
        consumers = self.channel.consumers
        tag = consumers.pop(self.random.randrange(len(consumers))) if consumers else "nobody"
        self.step(spec.Basic.Cancel(tag, self.words.chance(0.2)))

    def settle(self) -> None:
        holders = [name for name in CLIENTS if self.channels[name].unacked]
        if not holders:
            return
        self.client = self.random.choice(holders)
        kind, requeue = self.random.choice(["ack", "ack", "nack", "nack", "reject"]), self.words.chance(0.5)
        self.begin(kind, alone=kind != "ack")
        channel, chance = self.channel, self.words.chance
        if not channel.unacked:
            return
        holder, index = chosen = self.random.choice(sorted(channel.unacked))
        covered = [
            [each for each in channel.unacked if client.tags[each[0]][each[1]] <= client.tags[holder][index]]
            for client in self.lockstep.clients[self.client]
        ]
        multiple = chance(0.3) and kind != "reject" and covered[0] == covered[1]
        multiple &= kind == "ack" or self.has_one_holder()
        # RabbitMQ dead-letters a batch in the order of delivery, and Leveret in the order of the queue.
        multiple &= kind == "ack" or requeue or not self.words.uses("priorities")
        settled = covered[0] if multiple else [chosen]
        channel.unacked = [each for each in channel.unacked if each not in settled]
        channel.uncommitted += settled if channel.transactional else []

        def method(client: Client) -> Method:
            tag = client.tags[holder][index]
            if kind == "reject":
                return spec.Basic.Reject(tag, requeue)
            return spec.Basic.Ack(tag, multiple) if kind == "ack" else spec.Basic.Nack(tag, multiple, requeue)

        self.step(method)

    def has_one_holder(self) -> bool:
        """RabbitMQ takes back each holder's messages in a step of its own, and delivers in between."""
        return len({holder for holder, _ in self.channel.unacked}) <= 1

    def prefetch(self) -> None:
        channel = self.channel
        shared = self.words.chance(0.5) and (channel.shares_prefetch or not channel.acknowledges)
        shared &= not self.words.uses("quorum queues")
        channel.shares_prefetch |= shared
        self.step(spec.Basic.Qos(0, self.random.choice([0, 1, 1, 2, 3]), shared))

    def transact(self) -> None:
        if self.channel.transactional or self.words.slips():
            self.end_transaction()
        else:
            self.channel.transactional = True
            self.step(spec.Tx.Select())

    def end_transaction(self) -> None:
        channel, commits = self.channel, self.words.chance(0.7)
        channel.unacked += [] if commits else channel.uncommitted
        channel.uncommitted, channel.work = [], None
        self.step(spec.Tx.Commit() if commits else spec.Tx.Rollback())

    def confirm(self) -> None:
        if not self.channel.transactional or self.words.slips():
            self.step(spec.Confirm.Select(self.words.chance(0.2)))

    def give_back(self) -> None:
        if self.words.chance(0.5) and self.has_one_holder():
            self.channel.unacked = []
            self.step(self.random.choice([spec.Basic.Recover(True), spec.Basic.RecoverAsync(True)]))
        else:
            self.close(self.random.choice([spec.Channel.Close, spec.Connection.Close]))

    def close(self, method: Method) -> None:
        # What the close requeues may die, and race it to the channel's other consumers.
        while self.channel.consumers and self.words.uses("dead letters"):
            self.cancel()
        self.step(method(200, "", 0, 0))

    def set_policy(self) -> None:
        pattern, definition = self.words.policy()
        self.lockstep.log.append(f"policy {pattern} {definition}")
        self.has_policy = True
        for broker in self.lockstep.brokers:
            broker.set_policy("sequence", pattern, definition)
        self.learn(self.lockstep.compare())

    def reply(self) -> None:
        # RabbitMQ sends a direct reply without waiting for the commit.
        if self.channel.transactional:
            return
        listens = "replies" in self.channel.acknowledges
        # RabbitMQ crashes a channel that asks about its own address.
        if self.addresses and not listens and self.words.chance(0.5):
            self.step(spec.Queue.Declare(queue=self.random.choice(self.addresses), passive=True))
        elif not listens and not self.words.slips():
            self.channel.acknowledges["replies"] = False
            self.channel.consumers.append("replies")
            self.step(spec.Basic.Consume(queue=REPLY_TO, consumer_tag="replies", no_ack=not self.words.slips()))
        elif not self.addresses or self.words.chance(0.4):
            self.step(spec.Basic.Publish(routing_key=self.queue()), (spec.BasicProperties(reply_to=REPLY_TO), b"ask"))
        else:
            self.step(spec.Basic.Publish(routing_key=self.addresses[-1]), (spec.BasicProperties(), b"answer"))

    def misbehave(self) -> None:
        self.begin("mistake", alone=True)
        self.step(*self.words.mistake(self.queue(), self.channel.consumers))

    def drain(self) -> None:
        """Compares what is left in the queues, and its order."""
        for self.client in CLIENTS:
            if self.lockstep.is_working(self.client):
                self.close(spec.Channel.Close)
        for index, (queue, declarer) in enumerate(list(self.lockstep.queues.items())):
            self.client = declarer
            self.step(spec.Basic.Consume(queue=queue, consumer_tag=f"drain{index}", no_ack=True))

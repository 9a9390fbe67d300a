"""Random methods and messages, from so few names that they meet often."""

import random
from decimal import Decimal
from typing import Any

from client import Method
from pika import spec

REPLY_TO = "amq.rabbitmq.reply-to"
HOUR_MS = 3_600_000
KEYS = ["a", "a", "a", "b", "a.b", "a.b.c", "", "a..c"]
PATTERNS = [*KEYS, "#", "#", "*", "a.*", "a.#", "#.c", "*.*", "#.b.#"]
# Each sequence uses some features and leaves out the rest, which takes it deeper into those it has.
FEATURES = {
    "mistakes": 0.4,
    "removals": 0.5,
    "prefetch": 0.5,
    "transactions": 0.2,
    "confirms": 0.5,
    "policies": 0.2,
    "direct replies": 0.1,
    "priorities": 0.3,
    "limits": 0.4,
    "expiry": 0.3,
    "dead letters": 0.5,
    "copies": 0.3,
    "lifetimes": 0.3,
    "quorum queues": 0.05,
}
ODD_ARGUMENTS = [
    "x-expires",
    "x-message-ttl",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-overflow",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-single-active-consumer",
    "x-queue-mode",
    "x-queue-version",
    "x-ha-policy",
    "x-unknown",
]


class Vocabulary:
    def __init__(self, source: random.Random, prefix: str) -> None:
        self.random, self.prefix = source, prefix
        self.features = {feature for feature, share in FEATURES.items() if self.chance(share)}
        if self.uses("quorum queues"):
            # Beyond these, RabbitMQ's quorum queues differ from its own classic ones.
            self.features &= {"quorum queues", "confirms", "prefetch", "dead letters"}
        # A message that is both expired and in excess may die of either.
        self.times_to_live = [HOUR_MS] if self.uses("limits") and self.uses("dead letters") else [0, HOUR_MS]
        self.queues = [f"{prefix}q{number}" for number in range(3)]
        self.exchanges = [f"{prefix}x{number}" for number in range(3)]
        self.declarations: dict[str, Method] = {}
        self.bindings: list[Method] = []
        self.published = 0

    def uses(self, feature: str) -> bool:
        return feature in self.features

    def chance(self, share: float, feature: str | None = None) -> bool:
        return self.random.random() < share and (feature is None or self.uses(feature))

    def slips(self) -> bool:
        return self.chance(0.08, "mistakes")

    def some(self, *options: tuple[str, float, str | None, list[Any]]) -> dict[str, Any]:
        """A table from rows of a key, its chance, the feature that it needs, and its values."""
        return {key: self.random.choice(values) for key, share, need, values in options if self.chance(share, need)}

    def exchange(self) -> str:
        if self.slips():
            return self.random.choice(["", "amq.direct", "amq.missing", "amq.rabbitmq.trace"])
        return self.random.choice(self.exchanges)

    def next_name(self, names: list[str]) -> str:
        return next((name for name in names if name not in self.declarations), self.random.choice(names))

    def remembered(self, name: str, method: Method) -> Method:
        """Mostly repeats the first declaration, so that it is accepted."""
        return method if not name or self.chance(0.4, "mistakes") else self.declarations.setdefault(name, method)

    def limits(self) -> dict[str, Any]:
        return self.some(
            ("max-length", 0.5, "limits", [0, 1, 2, 3]),
            ("max-length-bytes", 0.3, "limits", [0, 10, 25]),
            ("message-ttl", 0.4, "expiry", self.times_to_live),
            ("expires", 0.1, None, [HOUR_MS, 2 * HOUR_MS]),
        )

    def dead_lettering(self, name: str) -> dict[str, Any]:
        """Only the first queue has a choice: letters from two queues would race for their place in a third."""
        if name == self.queues[0]:
            return {"dead-letter-exchange": self.random.choice(self.exchanges)} | self.some(
                ("dead-letter-routing-key", 0.4, None, KEYS)
            )
        return {"dead-letter-exchange": "", "dead-letter-routing-key": self.queues[0]} if name == self.queues[1] else {}

    def queue_declare(self) -> Method:
        name = self.next_name(self.queues)
        settings = self.dead_lettering(name) if self.chance(0.8, "dead letters") else {}
        if self.uses("quorum queues"):
            settings |= {"queue-type": "quorum", "delivery-limit": self.random.randint(0, 3)}
            arguments = {f"x-{key}": value for key, value in settings.items()}
            return self.remembered(name, spec.Queue.Declare(queue=name, durable=True, arguments=arguments))
        # A dead letter waits for a full queue where RabbitMQ drops it, so the two never meet here.
        refusing = ["reject-publish-dlx"] + ([] if self.uses("dead letters") else ["reject-publish"])
        settings |= self.limits() | self.some(
            ("overflow", 0.5, "limits", ["drop-head", *refusing]),
            ("max-priority", 0.7, "priorities", [1, 3, 9]),
            # RabbitMQ offers a backlog to the next active consumer only when something else happens.
            ("single-active-consumer", 0.2, None, [False, not self.uses("prefetch"), not self.uses("prefetch")]),
            ("queue-mode", 0.05, None, ["default"]),
            ("queue-version", 0.1, None, [1, 2]),
            ("queue-type", 0.1, None, ["classic"]),
            ("ha-policy", 0.05, None, ["all"]),
        )
        name = "" if self.chance(0.15, "lifetimes") else name
        method = spec.Queue.Declare(
            queue=name,
            durable=self.chance(0.3),
            exclusive=self.chance(0.2, "lifetimes"),
            auto_delete=self.chance(0.4, "lifetimes"),
            nowait=bool(name) and self.chance(0.1),
            arguments={f"x-{key}": value for key, value in settings.items()},
        )
        return self.remembered(name, method)

    def exchange_declare(self) -> Method:
        name = self.exchange() if self.slips() else self.next_name(self.exchanges)
        method = spec.Exchange.Declare(
            exchange=name,
            type=self.random.choice(["direct", "fanout", "topic", "headers"]),
            passive=self.slips(),
            durable=self.chance(0.2),
            auto_delete=self.chance(0.4, "lifetimes"),
            internal=self.chance(0.15, "mistakes"),
            nowait=self.chance(0.1),
            arguments=self.some(("alternate-exchange", 0.25, None, self.exchanges)),
        )
        return self.remembered(name, method)

    def policy(self) -> tuple[str, dict[str, Any]]:
        name = self.random.choice(self.queues + self.exchanges[:1])
        if name in self.exchanges:
            return f"^{name}$", {"alternate-exchange": self.random.choice(self.exchanges)}
        return f"^{name}$", {"max-length": 4} | self.limits() | (
            self.dead_lettering(name) if self.uses("dead letters") else {}
        )

    def headers(self) -> dict[str, Any]:
        return self.some(("h", 0.5, None, [1, 2, "1"]), ("g", 0.4, None, ["v", True]), ("x-h", 0.2, None, [1, 2]))

    def bind(self, queue: str) -> Method:
        modes = ["all", "any", "all-with-x", "any-with-x"] + (["some", 1] if self.slips() else [])
        arguments = self.headers() | self.some(("x-match", 0.6, None, modes))
        source, key, nowait = self.exchange(), self.random.choice(PATTERNS), self.chance(0.1)
        if self.chance(0.25):
            self.bindings.append(spec.Exchange.Bind(0, self.exchange(), source, key, nowait, arguments))
        else:
            self.bindings.append(spec.Queue.Bind(0, queue, source, key, nowait, arguments))
        return self.bindings[-1]

    def removal(self, queue: str) -> Method:
        bound, chance = self.random.choice(self.bindings), self.chance
        if isinstance(bound, spec.Queue.Bind):
            unbind: Method = spec.Queue.Unbind(0, bound.queue, bound.exchange, bound.routing_key, bound.arguments)
        else:
            unbind = spec.Exchange.Unbind(**vars(bound))
        others = [
            spec.Queue.Purge(0, queue, chance(0.1)),
            spec.Queue.Delete(0, queue, chance(0.4), chance(0.4), chance(0.1)),
            spec.Exchange.Delete(0, self.exchange(), chance(0.5), chance(0.1)),
        ]
        return self.random.choice([unbind, unbind, *others])

    def publish(self, queue: str) -> tuple[Method, tuple[Any, bytes]]:
        self.published += 1
        direct = self.chance(0.5) or self.uses("quorum queues")
        exchange, key = ("", queue) if direct else (self.exchange(), self.random.choice(KEYS))
        copies = [[self.random.choice(KEYS + self.queues) for _ in range(count)] for count in (0, 1, 2)]
        headers = self.headers() | self.some(
            ("CC", 0.3, "copies", copies),
            ("BCC", 0.3, "copies", copies),
            ("other", 0.1, None, [{"nested": [1, "two"]}, Decimal("1.5"), 2**40, b"\xff"]),
        )
        lifetimes = list(map(str, self.times_to_live))
        properties = self.some(
            ("headers", 0.7, None, [headers]),
            ("delivery_mode", 0.5, None, [1, 2]),
            ("priority", 0.7, "priorities", [0, 1, 2, 5, 200]),
            # RabbitMQ overlooks an expired message that has come to the head by its priority.
            ("expiration", 0.3, "expiry", [str(HOUR_MS)] if self.uses("priorities") else lifetimes),
            ("correlation_id", 0.1, None, ["id"]),
            ("content_type", 0.1, None, ["text/plain"]),
            ("timestamp", 0.1, None, [1]),
        )
        body = b"" if self.chance(0.05) else f"m{self.published}".ljust(self.random.randint(1, 12), ".").encode()
        return spec.Basic.Publish(0, exchange, key, self.chance(0.4)), (spec.BasicProperties(**properties), body)

    def mistake(self, queue: str, consumers: list[str]) -> tuple[Method, Any]:
        choose = self.random.choice
        odd_argument = {choose(ODD_ARGUMENTS): choose([-1, "word", True, 2**50])}
        odd_properties: list[dict[str, Any]] = [
            {"user_id": "somebody else"},
            {"expiration": choose(["soon", "-1", "1.5", "", "9" * 15])},
            {"headers": {choose(["CC", "BCC"]): choose(["a", 1, [1]])}},
        ]
        if self.chance(0.25):
            return spec.Basic.Publish(routing_key=queue), (spec.BasicProperties(**choose(odd_properties)), b"odd")
        if self.chance(0.05):
            return spec.Basic.Publish(routing_key=queue, immediate=True), (spec.BasicProperties(), b"now")
        methods = [
            *[spec.Queue.Declare(queue=choose(self.queues), arguments=odd_argument)] * 4,
            spec.Queue.Declare(queue=choose(["amq.mine", REPLY_TO, f"{self.queues[2]}\n"])),
            spec.Queue.Declare(queue=queue, passive=True),
            spec.Queue.Declare(queue=f"{self.prefix}quorum", arguments={"x-queue-type": "quorum"}),
            spec.Exchange.Declare(exchange=self.exchange(), type="x-no-such-type"),
            spec.Exchange.Declare(exchange=self.exchange(), arguments={"alternate-exchange": 1}),
            spec.Basic.Consume(queue=queue, consumer_tag="odd", arguments={"x-priority": "high"}),
            spec.Basic.Ack(1000, self.chance(0.5)),
            spec.Basic.Reject(1000),
            spec.Basic.Qos(prefetch_size=1),
            spec.Basic.Recover(requeue=False),
            spec.Channel.Flow(active=False),
            spec.Channel.Open(),
            spec.Access.Request(),
            *[spec.Basic.Consume(queue=queue, consumer_tag=tag) for tag in consumers[:1] if tag != "replies"],
        ]
        return choose(methods), None

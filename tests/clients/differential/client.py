"""A client that sends any method and records all that comes back. It uses pika only as a codec."""

import copy
import re
import socket
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import unquote, urlsplit

from pika import frame, spec

WORK_CHANNEL = 1
PATIENCE_SECONDS = 10
GENERATED_NAME = re.compile(r"(amq\.gen-|amq\.ctag-|amq\.rabbitmq\.reply-to\.)[\w.+/=-]+")

Method = Any
# What one broker has said, in streams. AMQP fixes the order within each, but not between them.
Transcript = defaultdict[str, list[Any]]


class Aliases:
    """Stands in for the names that a broker makes up, by their order of appearance."""

    def __init__(self) -> None:
        self.real: dict[str, str] = {}

    def hide(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.hide(item) for key, item in sorted(value.items()) if item is not None}
        if isinstance(value, list):
            return [self.hide(item) for item in value]
        if isinstance(value, datetime):
            return "a time"
        return GENERATED_NAME.sub(self.alias, value) if isinstance(value, str) else value

    def alias(self, match: re.Match[str]) -> str:
        known = [alias for alias, real in self.real.items() if match[0] in (alias, real)]
        alias = known[0] if known else f"{match[1]}{len(self.real)}"
        self.real.setdefault(alias, match[0])
        return alias

    def reveal(self, method: Method) -> Method:
        method = copy.copy(method)
        for key, text in vars(method).items():
            setattr(method, key, self.real.get(text, text) if isinstance(text, str) else text)
        return method


@dataclass
class Side:
    """One broker, for the length of one sequence."""

    url: str
    vhost: str
    transcript: Transcript = field(default_factory=lambda: defaultdict(list))
    aliases: Aliases = field(default_factory=Aliases)


class Client:
    """A connection. What happens on its work channel goes into the transcript."""

    def __init__(self, side: Side, name: str) -> None:
        address = urlsplit(side.url)
        self.side, self.name = side, name
        self.socket = socket.create_connection((address.hostname, address.port or 5672), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.channels = {0}
        self.forget_work()
        self.socket.sendall(frame.ProtocolHeader().marshal())
        self.reply(0)
        login = f"\0{unquote(address.username or 'guest')}\0{unquote(address.password or 'guest')}"
        self.call(0, spec.Connection.StartOk({"capabilities": {"consumer_cancel_notify": True}}, "PLAIN", login))
        self.send(0, spec.Connection.TuneOk(2047, 131072, 0))
        if not isinstance(refusal := self.call(0, spec.Connection.Open(side.vhost)), spec.Connection.OpenOk):
            raise ConnectionError(f"{address.hostname}:{address.port} refused the connection: {refusal}")

    def forget_work(self) -> None:
        # The delivery tags of each consumer, and of `basic.get`.
        self.tags: defaultdict[str, list[int]] = defaultdict(list)
        self.confirmed: set[int] = set()

    def record(self, stream: str, entry: Any) -> None:
        self.side.transcript[f"{self.name} {self.side.aliases.hide(stream)}"].append(self.side.aliases.hide(entry))

    def send(self, channel: int, method: Method, content: tuple[Any, bytes] | None = None) -> None:
        frames: list[Any] = [frame.Method(channel, self.side.aliases.reveal(method))]
        if content:
            properties, body = content
            frames.append(frame.Header(channel, len(body), properties))
            frames += [frame.Body(channel, body)] if body else []
        self.socket.sendall(b"".join(each.marshal() for each in frames))

    def call(self, channel: int, method: Method) -> Method:
        self.send(channel, method)
        return self.reply(channel)

    def open(self, channel: int) -> None:
        if channel not in self.channels:
            self.channels.add(channel)
            self.call(channel, spec.Channel.Open())

    def read_frame(self) -> Any:
        head = self.input.read(7)
        if len(head) < 7:
            raise ConnectionError("the broker hung up")
        return frame.decode_frame(head + self.input.read(int.from_bytes(head[3:], "big") + 1))[1]

    def read_content(self) -> dict[str, Any]:
        header, body = self.read_frame(), b""
        while len(body) < header.body_size:
            body += self.read_frame().fragment
        return {"body": body, **vars(header.properties)}

    def reply(self, channel: int) -> Method:
        """Reads up to the next answer on the channel, which may be a close."""
        while True:
            received = self.read_frame()
            method, number = received.method, received.channel_number
            if number == WORK_CHANNEL or isinstance(method, spec.Connection.Close):
                self.note(method)
            if isinstance(method, spec.Connection.Close | spec.Connection.CloseOk):
                if isinstance(method, spec.Connection.Close):
                    self.send(0, spec.Connection.CloseOk())
                self.hang_up()
                return method
            if isinstance(method, spec.Channel.Close):
                self.send(number, spec.Channel.CloseOk())
            if isinstance(method, spec.Channel.Close | spec.Channel.CloseOk):
                self.channels.discard(number)
            unasked = spec.Basic.Deliver | spec.Basic.Return | spec.Basic.Ack | spec.Basic.Nack | spec.Basic.Cancel
            if number == channel and not isinstance(method, unasked):
                return method

    def note(self, method: Method) -> None:
        entry = {"method": method.NAME, **vars(method)}
        if spec.has_content(method.INDEX):
            entry |= self.read_content()
        if isinstance(method, spec.Basic.Ack | spec.Basic.Nack):
            last = method.delivery_tag
            for tag in (set(range(1, last)) - self.confirmed if method.multiple else set()) | {last}:
                self.confirmed.add(tag)
                self.record(f"confirm {tag}", method.NAME)
        elif isinstance(method, spec.Basic.Deliver | spec.Basic.GetOk):
            # Two queues race for the next tag, and RabbitMQ spends none on a direct reply. So tags need only grow.
            tag, holder = entry.pop("delivery_tag"), self.side.aliases.hide(entry.get("consumer_tag", "get"))
            if any(tag <= tags[-1] for other, tags in self.tags.items() if other != "replies"):
                entry["tag out of turn"] = tag
            self.tags[holder].append(tag)
            self.record(f"to {holder}", entry)
        elif isinstance(method, spec.Basic.Cancel):
            self.record(f"to {method.consumer_tag}", entry)
        elif isinstance(method, spec.Basic.Return):
            self.record("returns", entry)
        elif not isinstance(method, spec.Channel.FlowOk | spec.Channel.OpenOk):
            self.record("replies", entry)

    def hang_up(self) -> None:
        self.channels.clear()
        self.input.close()
        self.socket.close()

"""An AMQP client for the loads that `leveret perf` does not make. It moves bytes in bulk, so Python keeps up."""

import itertools
import random
import socket
import ssl
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rig import MIB, PATIENCE_SECONDS, Cluster, RunError

BODY_BYTES = 1024
METHOD, HEADER, BODY = 1, 2, 3
FRAME_START = struct.Struct(">BHI")
Method = tuple[int, int]
START, START_OK, TUNE, TUNE_OK, OPEN, CLOSE = ((10, method) for method in (10, 11, 30, 31, 40, 50))
CHANNEL_OPEN, CHANNEL_CLOSE, EXCHANGE_DECLARE, EXCHANGE_DELETE = (20, 10), (20, 40), (40, 10), (40, 20)
DECLARE, BIND, PURGE, DELETE = ((50, method) for method in (10, 20, 30, 40))
QOS, CONSUME, PUBLISH, DELIVER, GET, ACK, REJECT, NACK = ((60, method) for method in (10, 20, 40, 60, 70, 80, 90, 120))
SELECT, TX_SELECT, COMMIT = (85, 10), (90, 10), (90, 20)
PASSIVE, DURABLE, EXCLUSIVE = 1, 2, 4
GOODBYE = struct.pack(">HBHH", 200, 0, 0, 0)
# Ends each made-up body, so that deliveries can be counted without parsing them.
MARK = b"\xf0end of body\xf1"
Table = Mapping[str, str | int | bool]


def short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def long(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def table(fields: Table | None = None) -> bytes:
    def encode(value: str | int | bool) -> bytes:
        if isinstance(value, str):
            return b"S" + long(value.encode())
        return struct.pack(">c?", b"t", value) if isinstance(value, bool) else struct.pack(">cq", b"l", value)

    return long(b"".join(short(name) + encode(value) for name, value in (fields or {}).items()))


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return FRAME_START.pack(kind, channel, len(payload)) + payload + b"\xce"


def method(name: Method, arguments: bytes = b"", channel: int = 1) -> bytes:
    return frame(METHOD, channel, struct.pack(">HH", *name) + arguments)


def ok(name: Method) -> Method:
    return name[0], name[1] + 1


def named(*names: str) -> bytes:
    """How the arguments of most methods start."""
    return bytes(2) + b"".join(map(short, names))


def settle(name: Method, tag: int, flags: int = 0, channel: int = 1) -> bytes:
    return method(name, struct.pack(">QB", tag, flags), channel)


def message(
    key: str,
    body: int | bytes = BODY_BYTES,
    *,
    exchange: str = "",
    headers: Table | None = None,
    priority: int | None = None,
    reply_to: str | None = None,
    expiration: int | None = None,
    persistent: bool = True,
    channel: int = 1,
) -> bytes:
    """A number gives a random body of that size."""
    body = body if isinstance(body, bytes) else random.randbytes(body - len(MARK)) + MARK
    properties = {
        0x2000: headers and table(headers),
        0x1000: persistent and b"\x02",
        0x0800: priority is not None and bytes([priority]),
        0x0200: reply_to and short(reply_to),
        0x0100: expiration is not None and short(str(expiration)),
    }
    present = {flag: value for flag, value in properties.items() if isinstance(value, bytes)}
    header = struct.pack(">HHQH", 60, 0, len(body), sum(present)) + b"".join(present.values())
    publish = method(PUBLISH, named(exchange, key) + bytes(1), channel)
    return publish + frame(HEADER, channel, header) + frame(BODY, channel, body)


class Delivery(NamedTuple):
    channel: int
    tag: int
    header: bytes
    body: bytes


class Connection:
    """Closes with the cluster's run."""

    def __init__(
        self,
        cluster: Cluster,
        node: int = 0,
        *,
        channels: int = 1,
        heartbeat_seconds: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.socket = socket.create_connection(("127.0.0.1", cluster.ports.amqp(node)), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.input = self.socket.makefile("rb")
        cluster.stack.callback(self.drop)
        self.channels, self.published, self.confirmed = range(1, channels + 1), 0, 0
        self.early: set[int] = set()
        self.send(b"AMQP\0\0\x09\x01")
        self.expect(START)
        self.send(method(START_OK, table() + short("PLAIN") + long(b"\0guest\0guest") + short("en"), 0))
        self.expect(TUNE)
        self.send(method(TUNE_OK, struct.pack(">HIH", channels, 131072, heartbeat_seconds), 0))
        self.call(OPEN, short("/") + bytes(2), 0)
        for channel in self.channels:
            self.call(CHANNEL_OPEN, bytes(1), channel)

    def drop(self) -> None:
        self.input.close()
        self.socket.close()

    def close(self) -> None:
        self.call(CLOSE, GOODBYE, 0)
        self.drop()

    def send(self, *frames: bytes) -> None:
        self.socket.sendall(b"".join(frames))

    def read(self, count: int) -> bytes:
        if len(data := self.input.read(count)) < count:
            raise RunError("the broker closed the connection")
        return data

    def read_frame(self) -> tuple[int, bytes]:
        kind, self.channel, size = FRAME_START.unpack(self.read(FRAME_START.size))
        payload = self.read(size + 1)[:-1]
        if kind == METHOD and struct.unpack_from(">HH", payload) in (CLOSE, CHANNEL_CLOSE):
            raise RunError(f"the broker refused: {payload[7:-4].decode(errors='replace')}")
        return kind, payload

    def expect(self, name: Method) -> bytes:
        """The arguments of the next method."""
        kind, payload = self.read_frame()
        while kind != METHOD:
            kind, payload = self.read_frame()
        if (found := struct.unpack_from(">HH", payload)) != name:
            raise RunError(f"expected the method {name}, and got {found}")
        return payload[4:]

    def call(self, name: Method, arguments: bytes = b"", channel: int = 1) -> bytes:
        self.send(method(name, arguments, channel))
        return self.expect(ok(name))

    def call_all(self, name: Method, calls: Sequence[bytes]) -> None:
        """One on each channel at a time."""
        for first in range(0, len(calls), len(self.channels)):
            batch = list(zip(self.channels, calls[first : first + len(self.channels)], strict=False))
            self.send(*(method(name, arguments, channel) for channel, arguments in batch))
            for _ in batch:
                self.expect(ok(name))

    def declare(self, *queues: str, arguments: Table | None = None, flags: int = DURABLE) -> None:
        self.call_all(DECLARE, [named(queue) + bytes([flags]) + table(arguments) for queue in queues])

    def declare_exchange(self, name: str, kind: str, arguments: Table | None = None) -> None:
        self.call(EXCHANGE_DECLARE, named(name, kind) + bytes([DURABLE]) + table(arguments))

    def bind(self, exchange: str, bindings: Iterable[tuple[str, str, Table | None]]) -> None:
        """Each is a queue, a key and arguments."""
        self.call_all(BIND, [named(queue, exchange, key) + bytes(1) + table(more) for queue, key, more in bindings])

    def depth(self, queue: str) -> int:
        return int.from_bytes(self.call(DECLARE, named(queue) + bytes([PASSIVE]) + table())[-8:-4])

    def select_confirms(self) -> None:
        self.call(SELECT, bytes(1))

    def publish(self, messages: Sequence[bytes], leave_unconfirmed: int = 0) -> None:
        """Sends them in one write, and waits for confirms. A nack is an error."""
        self.send(*messages)
        self.published += len(messages)
        while self.published - self.confirmed > leave_unconfirmed:
            tag, multiple = struct.unpack(">Q?", self.expect(ACK))
            self.count_confirm(tag, multiple)

    def stream(self, pool: Sequence[bytes], count: int) -> None:
        """Publishes `count` messages, going round the pool, and waits for the last confirm."""
        messages = itertools.islice(itertools.cycle(pool), count)
        while batch := list(itertools.islice(messages, 500)):
            self.publish(batch, leave_unconfirmed=2000)
        self.publish([])

    def count_confirm(self, tag: int, multiple: bool) -> None:
        """Confirms from several queues come in any order. `confirmed` is the tag up to which all have come."""
        if multiple:
            self.confirmed = max(self.confirmed, tag)
        else:
            self.early.add(tag)
        while self.confirmed + 1 in self.early:
            self.confirmed += 1
            self.early.remove(self.confirmed)

    def consume(self, queue: str, prefetch: int, *, channel: int = 1, auto_ack: bool = False) -> None:
        self.call(QOS, struct.pack(">IH?", 0, prefetch, False), channel)
        self.call(CONSUME, named(queue, "c") + bytes([2 * auto_ack]) + table(), channel)

    def next_delivery(self) -> Delivery:
        """It stays unacked."""
        tag = int.from_bytes(self.expect(DELIVER)[2:10])
        return Delivery(self.channel, tag, self.read_frame()[1], self.read_frame()[1])

    def skim(self, count: int) -> Iterator[int]:
        """Counts deliveries as fast as they come, and gives each new total. Nothing else may follow them."""
        seen, tail = 0, b""
        while seen < count:
            if not (piece := self.input.read1(MIB // 4)):
                raise RunError(f"the broker closed the connection after {seen} deliveries")
            data = tail + piece
            tail = data[-len(MARK) :]
            if found := data.count(MARK + b"\xce"):
                seen += found
                yield seen

    def drain(self, queue: str, count: int, prefetch: int = 0) -> None:
        """Takes and acks `count` messages."""
        self.consume(queue, prefetch)
        for seen in self.skim(count):
            self.send(settle(ACK, seen, 1))


def publisher(cluster: Cluster, queues: Iterable[str], node: int = 0) -> Connection:
    """A connection with confirms on, whose queues are led by its node and have a mirror."""
    connection = Connection(cluster, node)
    for queue in queues:
        connection.declare(queue)
        cluster.await_mirror(queue)
    connection.select_confirms()
    return connection


def fill(cluster: Cluster, queue: str, count: int) -> None:
    """Leaves a confirmed backlog in a mirrored queue on the first node."""
    publisher(cluster, [queue]).stream([message(queue) for _ in range(500)], count)

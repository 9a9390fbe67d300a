"""An AMQP client for the loads that `leveret perf` does not make. It moves bytes in bulk, so Python keeps up."""

import random
import socket
import struct
from collections.abc import Iterable, Sequence

from rig import MIB, PATIENCE_SECONDS, Cluster, RunError

BODY_BYTES = 1024
METHOD, HEADER, BODY = 1, 2, 3
FRAME_START = struct.Struct(">BHI")
Method = tuple[int, int]
START, START_OK, TUNE, TUNE_OK, OPEN, OPEN_OK, CLOSE = ((10, method) for method in (10, 11, 30, 31, 40, 41, 50))
CHANNEL_OPEN, CHANNEL_OPEN_OK, CHANNEL_CLOSE = (20, 10), (20, 11), (20, 40)
DECLARE, DECLARE_OK, SELECT, SELECT_OK = (50, 10), (50, 11), (85, 10), (85, 11)
QOS, QOS_OK, CONSUME, CONSUME_OK, PUBLISH, DELIVER, ACK = ((60, method) for method in (10, 11, 20, 21, 40, 60, 80))
EMPTY_TABLE = bytes(4)


def short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return FRAME_START.pack(kind, channel, len(payload)) + payload + b"\xce"


def method(name: Method, arguments: bytes = b"", channel: int = 1) -> bytes:
    return frame(METHOD, channel, struct.pack(">HH", *name) + arguments)


def message(queue: str, size: int = BODY_BYTES) -> bytes:
    """Persistent, with a random body."""
    publish = method(PUBLISH, bytes(2) + short("") + short(queue) + bytes(1))
    header = struct.pack(">HHQHB", 60, 0, size, 0x1000, 2)
    return publish + frame(HEADER, 1, header) + frame(BODY, 1, random.randbytes(size))


class Connection:
    """Closes with the cluster's run."""

    def __init__(self, cluster: Cluster, node: int = 0, *, channels: int = 1, heartbeat_seconds: int = 0) -> None:
        address = ("127.0.0.1", cluster.ports.amqp(node))
        self.socket = cluster.stack.enter_context(socket.create_connection(address, PATIENCE_SECONDS))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.channels, self.published, self.confirmed = range(1, channels + 1), 0, 0
        self.early: set[int] = set()
        login = b"\0guest\0guest"
        self.socket.sendall(b"AMQP\0\0\x09\x01")
        self.expect(START)
        self.call(START_OK, EMPTY_TABLE + short("PLAIN") + struct.pack(">I", len(login)) + login + short("en"), TUNE, 0)
        self.socket.sendall(method(TUNE_OK, struct.pack(">HIH", channels, 131072, heartbeat_seconds), 0))
        self.call(OPEN, short("/") + bytes(2), OPEN_OK, 0)
        for channel in self.channels:
            self.call(CHANNEL_OPEN, bytes(1), CHANNEL_OPEN_OK, channel)

    def read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (piece := self.socket.recv(count - len(data))):
                raise RunError("the broker closed the connection")
            data += piece
        return data

    def read_frame(self) -> tuple[int, bytes]:
        kind, _, size = FRAME_START.unpack(self.read(FRAME_START.size))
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

    def call(self, name: Method, arguments: bytes, answer: Method, channel: int = 1) -> bytes:
        self.socket.sendall(method(name, arguments, channel))
        return self.expect(answer)

    def declare(self, *queues: str) -> None:
        """Durable queues, one on each channel at a time."""
        for first in range(0, len(queues), len(self.channels)):
            batch = list(zip(self.channels, queues[first:], strict=False))
            calls = (method(DECLARE, bytes(2) + short(name) + b"\x02" + EMPTY_TABLE, on) for on, name in batch)
            self.socket.sendall(b"".join(calls))
            for _ in batch:
                self.expect(DECLARE_OK)

    def select_confirms(self) -> None:
        self.call(SELECT, bytes(1), SELECT_OK)

    def publish(self, messages: Sequence[bytes], leave_unconfirmed: int = 0) -> None:
        """Sends them in one write, and waits for confirms. A nack is an error."""
        self.socket.sendall(b"".join(messages))
        self.published += len(messages)
        while self.published - self.confirmed > leave_unconfirmed:
            tag, multiple = struct.unpack(">Q?", self.expect(ACK))
            self.count_confirm(tag, multiple)

    def count_confirm(self, tag: int, multiple: bool) -> None:
        """Confirms from several queues come in any order. `confirmed` is the tag up to which all have come."""
        if multiple:
            self.confirmed = max(self.confirmed, tag)
        else:
            self.early.add(tag)
        while self.confirmed + 1 in self.early:
            self.confirmed += 1
            self.early.remove(self.confirmed)

    def consume(self, queue: str, prefetch: int) -> None:
        self.call(QOS, struct.pack(">IH?", 0, prefetch, False), QOS_OK)
        self.call(CONSUME, bytes(2) + short(queue) + short("c") + bytes(1) + EMPTY_TABLE, CONSUME_OK)

    def next_delivery(self) -> tuple[int, bytes]:
        """Its size on the wire, and its body. It stays unacked."""
        arguments, (_, header), (_, body) = self.expect(DELIVER), self.read_frame(), self.read_frame()
        return 3 * (FRAME_START.size + 1) + 4 + len(arguments) + len(header) + len(body), body

    def drain(self, queue: str, count: int) -> None:
        """Takes and acks `count` messages as fast as they come. They are of one size, so bytes are counted."""
        self.consume(queue, prefetch=0)
        size, _ = self.next_delivery()
        buffer, received, acked = bytearray(MIB), size, 0
        while acked < count:
            if received // size > acked:
                acked = received // size
                self.socket.sendall(method(ACK, struct.pack(">Q?", acked, True)))
            elif piece := self.socket.recv_into(buffer, min(len(buffer), count * size - received)):
                received += piece
            else:
                raise RunError(f"the broker closed the connection after {acked} deliveries")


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
    connection, batch = publisher(cluster, [queue]), [message(queue) for _ in range(500)]
    for sent in range(0, count, len(batch)):
        connection.publish(batch[: count - sent], leave_unconfirmed=2000)
    connection.publish([])

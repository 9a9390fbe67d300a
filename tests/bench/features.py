"""Do delays, groups, moves and listings stay small and quick at their largest?"""

import random
import struct
import subprocess
import time
from collections.abc import Iterator

import brokers
import rig
import wire
from report import Figure
from rig import MIB, Cluster, Options, RunError
from sizes import scaled

BATCH = 2000
DAY_MS = 86_400_000


def with_header(exchange: str, key: str, name: str, value: int, body: bytes) -> bytes:
    publish = wire.method(wire.PUBLISH, bytes(2) + wire.short(exchange) + wire.short(key) + bytes(1))
    table = wire.short(name) + b"l" + struct.pack(">q", value)
    header = struct.pack(">HHQHI", 60, 0, len(body), 0x3000, len(table)) + table + b"\x02"
    return publish + wire.frame(wire.HEADER, 1, header) + wire.frame(wire.BODY, 1, body)


def manage(cluster: Cluster, path: str, verb: str, body: object) -> None:
    brokers.manage(cluster.ports.http_url(0), path, verb, body)


def delays(options: Options) -> Iterator[Figure]:
    """five million messages of 256 B wait in 128 MiB, and others beside them come on time"""
    count, probes = scaled(options, 5_000_000), 500
    with rig.leveret(options) as cluster:
        cluster.mirror()
        publisher = wire.publisher(cluster, ["due"])
        kind = {"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}
        manage(cluster, "exchanges/%2F/later", "PUT", kind)
        manage(cluster, "bindings/%2F/e/later/q/due", "POST", {})
        waits = (random.randrange(600_000, DAY_MS) for _ in range(10 * BATCH))
        pool = [with_header("later", "", "x-delay", wait, random.randbytes(256)) for wait in waits]
        start, peak = time.monotonic(), 0
        for sent in range(0, count, BATCH):
            publisher.publish(pool[sent % len(pool) :][:BATCH], leave_unconfirmed=2 * BATCH)
            peak = max(peak, *cluster.memory())
        publisher.publish([])
        yield Figure(f"{count:,}: publishing, messages/s", count / (time.monotonic() - start))

        consumer = wire.Connection(cluster)
        consumer.consume("due", prefetch=0)
        for wait in (random.randrange(1000, 15_000) for _ in range(probes)):
            publisher.publish([with_header("later", "", "x-delay", wait, struct.pack(">d", time.time() + wait / 1000))])
        late = []
        for _ in range(probes):
            [due] = struct.unpack(">d", consumer.next_delivery()[1])
            late.append((time.time() - due) * 1000)
        yield Figure("peak memory, MiB", max(peak, *cluster.memory()) / MIB, at_most=128)
        yield Figure(f"{probes} delays of 1 to 15 s: least lateness, ms", min(late), at_least=0)
        yield Figure("most lateness, ms", max(late), at_most=100)


def stuck_group(options: Options) -> Iterator[Figure]:
    """a million messages of one stuck group hold up no other group"""
    count = scaled(options, 1_000_000)
    with rig.leveret(options) as cluster:
        cluster.mirror()
        manage(cluster, "queues/%2F/grouped", "PUT", {"durable": True, "arguments": {"x-group-header": "group"}})
        publisher = wire.publisher(cluster, [])
        for _ in range(0, count, BATCH):
            publisher.publish([with_header("", "grouped", "group", 0, bytes(wire.BODY_BYTES))] * BATCH, 2 * BATCH)
        publisher.publish([with_header("", "grouped", "group", 1, b"other")])
        consumer, start = wire.Connection(cluster), time.monotonic()
        consumer.consume("grouped", prefetch=0)
        consumer.next_delivery()
        if consumer.next_delivery()[1] != b"other":
            raise RunError("a group has two messages out")
        yield Figure(f"{count:,}: time to reach the group behind them, s", time.monotonic() - start)
        yield Figure("memory then, MiB", max(cluster.memory()) / MIB, at_most=128)


def move(options: Options) -> Iterator[Figure]:
    """a million messages are searched, and moved to another queue"""
    count = scaled(options, 1_000_000)
    with rig.leveret(options) as cluster:
        cluster.mirror()
        wire.fill(cluster, "source", count)
        wire.publisher(cluster, ["target"])
        jobs = {"search": ["browse_queue", "source", "--header=no=such"], "move": ["move_messages", "source", "target"]}
        for name, words in jobs.items():
            start = time.monotonic()
            subprocess.run([options.leveret, "ctl", "-q", f"--data-dir={cluster.folder / 'n1'}", *words], check=True)
            yield Figure(f"{count:,}: {name}, messages/s", count / (time.monotonic() - start))
        if cluster.queue("target")["messages"] != count:
            raise RunError("the target lacks messages")


def listing(options: Options) -> Iterator[Figure]:
    """a page of the listing of 10,000 queues takes under 100 ms"""
    with rig.leveret(options) as cluster:
        cluster.mirror()
        wire.Connection(cluster, channels=100).declare(*(f"q{index}" for index in range(scaled(options, 10_000))))
        for label, query in [("by name", ""), ("by depth", "&sort=messages&sort_reverse=true")]:
            times = []
            for _ in range(5):
                start = time.monotonic()
                brokers.manage(cluster.ports.http_url(1), f"queues?page=3&page_size=100{query}")
                times.append((time.monotonic() - start) * 1000)
            yield Figure(f"a page {label}, through another node, ms", sorted(times)[2], at_most=100)

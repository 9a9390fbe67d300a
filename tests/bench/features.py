"""Do delays and groups stay small and quick at their largest?"""

import random
import struct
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


def delayed(wait_ms: int, body: int | bytes) -> bytes:
    return wire.message("", body, exchange="later", headers={"x-delay": wait_ms})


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
        pool = [delayed(wait, 256) for wait in waits]
        start, peak = time.monotonic(), 0
        for sent in range(0, count, BATCH):
            publisher.publish(pool[sent % len(pool) :][:BATCH], leave_unconfirmed=2 * BATCH)
            peak = max(peak, *cluster.memory())
        publisher.publish([])
        yield Figure(f"{count:,}: publishing, messages/s", count / (time.monotonic() - start))

        consumer = wire.Connection(cluster)
        consumer.consume("due", prefetch=0)
        for wait in (random.randrange(1000, 15_000) for _ in range(probes)):
            publisher.publish([delayed(wait, struct.pack(">d", time.time() + wait / 1000))])
        late, longest_sync = [], cluster.watch_disk()
        for _ in range(probes):
            [due] = struct.unpack(">d", consumer.next_delivery().body)
            late.append((time.time() - due) * 1000)
        yield Figure("peak memory, MiB", max(peak, *cluster.memory()) / MIB, at_most=128)
        yield Figure(f"{probes} delays of 1 to 15 s: least lateness, ms", min(late), at_least=0)
        yield Figure("most lateness, ms", max(late), at_most=100)
        yield Figure("the disk's longest sync meanwhile, ms", longest_sync())


def stuck_group(options: Options) -> Iterator[Figure]:
    """a million messages of one stuck group hold up no other group"""
    count = scaled(options, 1_000_000)
    with rig.leveret(options) as cluster:
        cluster.mirror()
        manage(cluster, "queues/%2F/grouped", "PUT", {"durable": True, "arguments": {"x-group-header": "group"}})
        publisher = wire.publisher(cluster, [])
        publisher.stream([wire.message("grouped", headers={"group": 0})], count)
        publisher.publish([wire.message("grouped", b"other", headers={"group": 1})])
        consumer, start = wire.Connection(cluster), time.monotonic()
        consumer.consume("grouped", prefetch=0)
        consumer.next_delivery()
        if consumer.next_delivery().body != b"other":
            raise RunError("a group has two messages out")
        yield Figure(f"{count:,}: time to reach the group behind them, s", time.monotonic() - start)
        yield Figure("memory then, MiB", max(cluster.memory()) / MIB, at_most=128)

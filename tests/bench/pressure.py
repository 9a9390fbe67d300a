"""Does a node push back past its limit, and keep serving while another is slow?"""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import rig
import wire
from report import Figure
from rig import MIB, Cluster, Options, RunError
from sizes import scaled

# What "bounded", "prompt", "not starved" and "given back" are taken to mean.
MEMORY_MIB, CONFIRM_MS, HEARTBEAT_SECONDS, RATE_SHARE, DISK_MIB = 128, 100, 1, 0.1, 320
FREEZE_SECONDS = 4


@dataclass
class Beats:
    """When a repeated step began, and each time that it finished."""

    times: list[float]

    def gaps(self) -> list[float]:
        return [later - earlier for earlier, later in itertools.pairwise(self.times)]

    def per_second(self) -> float:
        return (len(self.times) - 1) / (self.times[-1] - self.times[0])

    def p99_ms(self) -> float:
        gaps = sorted(self.gaps())
        return 1000 * gaps[math.ceil(len(gaps) * 0.99) - 1]


@contextlib.contextmanager
def repeating(step: Callable[[], object], pause: float = 0) -> Iterator[Beats]:
    """Repeats a step on a thread until the block ends. The last one is awaited, so a stall at the end counts."""
    beats, stop = Beats([time.monotonic()]), threading.Event()

    def repeat() -> None:
        while True:
            step()
            beats.times.append(time.monotonic())
            if stop.wait(pause):
                return

    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(repeat)
        try:
            yield beats
        finally:
            stop.set()
        thread.result()


def flood(options: Options, slow_mirror: bool) -> Iterator[Figure]:
    """The flooded queue is on the first two nodes. The other queue shares its leader, but not its mirror."""
    with rig.leveret(options) as cluster:
        cluster.mirror("flood", on=[0, 1])
        cluster.mirror("perf-mirrored", on=[0, 2])
        wire.publisher(cluster, ["flood"])
        flooder, peaks, batch = wire.Connection(cluster, heartbeat_seconds=HEARTBEAT_SECONDS), [], 250
        block = b"".join(wire.message("flood") for _ in range(batch))
        # Gaps are counted from the first heartbeat.
        flooder.read_frame()

        def stutter() -> None:
            with cluster.frozen(1):
                time.sleep(0.09)

        seconds = str(max(1, 5 * options.fraction))
        with (
            repeating(stutter, pause=0.01) if slow_mirror else contextlib.nullcontext(),
            repeating(lambda: peaks.append(max(cluster.memory())), pause=0.02),
            repeating(partial(flooder.socket.sendall, block)) as writes,
            repeating(flooder.read_frame) as heartbeats,
        ):
            paced = ["--rate", "1000", "--warm-up", "0.5", "--rounds", "1", "--round-time", seconds]
            other = cluster.mirrored_perf("mirrored-paced", *paced)
        yield Figure("the flood, messages/s", writes.per_second() * batch)
        yield Figure("peak memory, MiB", max(peaks) / MIB, at_most=MEMORY_MIB)
        yield Figure("another queue's confirm p99, ms", other["confirm_ms"]["p99"], at_most=CONFIRM_MS)
        yield Figure("longest gap in the flooder's heartbeats, s", max(heartbeats.gaps()), at_most=HEARTBEAT_SECONDS)
        if not cluster.queue("flood").get("synchronised_slave_nodes"):
            raise RunError("the flooded queue lost its mirror")
        sent = len(writes.gaps()) * batch
        rig.wait_for(f"all {sent:,} messages to be in the queue", lambda: cluster.queue("flood")["messages"] == sent)


def flood_disk(options: Options) -> Iterator[Figure]:
    """a publisher of persistent messages, without confirms, writes as fast as it can"""
    return flood(options, slow_mirror=False)


def flood_mirror(options: Options) -> Iterator[Figure]:
    """the same, while the mirror is stopped for 90 ms of every 100"""
    return flood(options, slow_mirror=True)


def drain(options: Options) -> Iterator[Figure]:
    """a queue takes publishes, 100 at a time, while its backlog of a million drains with no prefetch limit"""
    count = scaled(options, 1_000_000)
    with rig.leveret(options) as cluster:
        cluster.mirror()
        wire.fill(cluster, "backlog", count)
        batch, consumer = [wire.message("backlog") for _ in range(100)], wire.Connection(cluster)
        publish = partial(wire.publisher(cluster, []).publish, batch)
        with repeating(publish) as alone:
            time.sleep(1)
        start, draining = time.monotonic(), cluster.fork(lambda: consumer.drain("backlog", count))
        with repeating(publish) as during:
            draining.join()
            seconds = time.monotonic() - start
        if draining.exitcode != 0:
            raise RunError("the consumer has failed")
        rate = alone.per_second() * len(batch)
        yield Figure(f"{count:,}: drain, messages/s", count / seconds)
        yield Figure("publisher before, messages/s", rate)
        yield Figure("publisher meanwhile, messages/s", during.per_second() * len(batch), at_least=rate * RATE_SHARE)
        yield Figure("confirm p99 before, ms", alone.p99_ms())
        yield Figure("confirm p99 meanwhile, ms", during.p99_ms(), at_most=CONFIRM_MS)


def space(options: Options) -> Iterator[Figure]:
    """disk space comes back after a drain of 4 GiB, while the oldest message stays unacked"""
    count = scaled(options, 4 << 20)
    with rig.leveret(options) as cluster:
        cluster.mirror()
        wire.fill(cluster, "backlog", 1 + count)
        yield Figure("largest data folder when full, MiB", cluster.disk_bytes() / MIB)
        holder = wire.Connection(cluster)
        holder.consume("backlog", prefetch=1)
        oldest = holder.next_delivery().body
        consumer = wire.Connection(cluster)
        consumer.drain("backlog", count)
        rig.wait_for("the acks", lambda: cluster.queue("backlog")["messages"] == 1)
        time.sleep(5)
        yield Figure("5 s after the drain, MiB", cluster.disk_bytes() / MIB, at_most=DISK_MIB)
        holder.drop()
        if consumer.next_delivery().body != oldest:
            raise RunError("the unacked message did not come back")


def queues_by_mirror(cluster: Cluster, leader: int) -> dict[str, str]:
    """A queue for each other node to mirror. The broker places them, so it is free to replace a mirror."""
    found: dict[str, str] = {}
    for name in (f"led-by-{leader}-{index}" for index in range(50)):
        wire.publisher(cluster, [name], leader)
        found[cluster.await_mirror(name)] = name
        if len(found) == len(cluster.nodes) - 1:
            return found
    raise RunError(f"{rig.name_of(leader)}'s queues are all mirrored on {', '.join(found)}")


def declare_next(connection: wire.Connection, names: Iterator[str]) -> None:
    connection.declare(next(names))


def freeze(options: Options) -> Iterator[Figure]:
    """declares and confirms go on through both other nodes, whichever node is frozen"""
    for victim in range(3):
        with rig.leveret(options) as cluster, contextlib.ExitStack() as probing:
            cluster.mirror()
            steps: list[tuple[str, Callable[[], object]]] = []
            for node in (node for node in cluster.nodes if node != victim):
                names = map(f"new-{node}-{{}}".format, itertools.count())
                steps.append(("declare-oks", partial(declare_next, wire.Connection(cluster, node), names)))
                for mirror, queue in queues_by_mirror(cluster, node).items():
                    role = "the mirror" if mirror == rig.name_of(victim) else "a bystander"
                    publish = partial(wire.publisher(cluster, [], node).publish, [wire.message(queue)])
                    steps.append((f"confirms, as {role}", publish))
            probes = [(label, probing.enter_context(repeating(step, pause=0.005))) for label, step in steps]
            time.sleep(0.5)
            with cluster.frozen(victim):
                time.sleep(FREEZE_SECONDS)
            # The node's return could stall the others too.
            time.sleep(1.5)
        for label in sorted({label for label, _ in probes}):
            gap = max(gap for kind, beats in probes if kind == label for gap in beats.gaps())
            yield Figure(f"{rig.name_of(victim)}: longest gap in {label}, s", gap, at_most=2)

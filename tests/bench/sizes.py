"""Does a node stay small and quick when it holds much, or nothing?"""

import time
from collections.abc import Iterator

import rig
import wire
from report import Figure
from rig import MIB, Options, RunError

IDLE_SECONDS = 5


def scaled(options: Options, count: int) -> int:
    return max(1, round(count * float(options.fraction)))


def backlog(options: Options) -> Iterator[Figure]:
    """a backlog of ten million has the memory and rates of one million, within 25%"""
    runs = []
    for count in (scaled(options, 1_000_000), scaled(options, 10_000_000)):
        with rig.leveret(options) as cluster:
            runs.append((count, cluster.mirrored_perf("mirrored-backlog", "--messages", str(count))))
    (few, small), (many, large) = runs
    for key, label in [("fill_rate", "fill, messages/s"), ("drain_rate", "drain, messages/s")]:
        yield Figure(f"{few:,}: {label}", small[key])
        yield Figure(f"{many:,}: {label}", large[key], at_least=small[key] * 0.75)
    key, label = "peak_memory_mib", "peak memory while filling, MiB"
    yield Figure(f"{few:,}: {label}", small[key])
    yield Figure(f"{many:,}: {label}", large[key], at_most=small[key] * 1.25)


def restart(options: Options) -> Iterator[Figure]:
    """after all nodes are killed, a backlog of ten million is served within 2 s of their start"""
    count = scaled(options, 10_000_000)
    with rig.leveret(options) as cluster:
        cluster.mirror()
        wire.fill(cluster, "backlog", count)
        for node in cluster.nodes:
            cluster.kill(node)
        cluster.stack.close()
        start = time.monotonic()
        cluster.start_leveret()
        consumer = wire.Connection(cluster)
        consumer.consume("backlog", prefetch=1)
        consumer.next_delivery()
        yield Figure(f"{count:,}: start to first delivery, s", time.monotonic() - start, at_most=2)
        yield Figure("memory then, MiB", max(cluster.memory()) / MIB)
        if (found := cluster.queue("backlog")["messages"]) != count:
            raise RunError(f"the queue has {found:,} of {count:,} messages")


def queues(options: Options) -> Iterator[Figure]:
    """10,000 idle mirrored queues are small, cost no CPU, and fail over together from one node"""
    names = [f"idle-{index}" for index in range(scaled(options, 10_000))]
    with rig.leveret(options) as cluster:
        cluster.mirror()
        before = cluster.memory()
        wire.Connection(cluster, channels=100).declare(*names)
        cluster.await_mirror(names[-1])
        time.sleep(2)
        cpu_before = cluster.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        cpu = max(now - then for now, then in zip(cluster.cpu_seconds(), cpu_before, strict=True))
        growth = max(now - then for now, then in zip(cluster.memory(), before, strict=True))
        # Only now, since the listing itself takes memory.
        if sum(bool(queue.get("synchronised_slave_nodes")) for queue in cluster.queues(0)) != len(names):
            raise RunError("some queues have no synchronised mirror")
        yield Figure(f"{len(names):,}: memory each on the fullest node, KiB", growth / len(names) / 1024, at_most=10)
        yield Figure("idle CPU of the busiest node, % of a core", 100 * cpu / IDLE_SECONDS, at_most=2)

        publisher, messages = wire.publisher(cluster, [], node=1), [wire.message(name, 16) for name in names]
        start = time.monotonic()
        cluster.kill(0)
        publisher.publish(messages)
        yield Figure("leader killed, to a confirm from each, s", time.monotonic() - start, at_most=2)
        # A message that no queue takes is confirmed too.
        if (served := sum(queue.get("messages") == 1 for queue in cluster.queues(1))) != len(names):
            raise RunError(f"{served:,} of {len(names):,} queues hold their one message")


def connections(options: Options) -> Iterator[Figure]:
    """10,000 idle connections, with a channel each, are small"""
    count = scaled(options, 10_000)
    with rig.leveret(options, nodes=1) as cluster:
        [before] = cluster.memory()
        opened = [wire.Connection(cluster, heartbeat_seconds=60) for _ in range(count)]
        time.sleep(IDLE_SECONDS)
        [after] = cluster.memory()
        # The oldest would be the first to have been dropped.
        opened[0].select_confirms()
        yield Figure(f"{count:,}: memory each, KiB", (after - before) / count / 1024, at_most=30)


def empty(options: Options) -> Iterator[Figure]:
    """a new node is ready at once, and small"""
    with rig.empty_cluster(options, nodes=1) as cluster:
        start = time.monotonic()
        cluster.start_lone_leveret()
        yield Figure("start to ready, s", time.monotonic() - start, at_most=0.2)
        time.sleep(1)
        yield Figure("anonymous memory, MiB", cluster.memory()[0] / MIB)
        resident = rig.process_status(cluster.pid(0), "VmRSS")
        yield Figure("resident memory, with the binary, MiB", resident / MIB, at_most=20)

"""Jobs of the tour on one deep queue, or on one exchange."""

import random
from collections.abc import Sequence

import rig
import wire
from stage import CLASSIC, SMALL_BODY, Stage
from wire import ACK, NACK, REJECT, message, settle

ALL_REQUEUED, ALL_DROPPED = 3, 1
DEAD_LETTERS = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


def await_depth(client: wire.Connection, queue: str, count: int) -> None:
    rig.wait_for(f"{queue} to hold {count:,}", lambda: client.depth(queue) == count, pause=0.002)


def fill_and_drain(stage: Stage, client: wire.Connection, pool: Sequence[bytes], count: int) -> None:
    with stage.timed("fill", count):
        client.stream(pool, count)
    with stage.timed("drain", count):
        client.drain("q", count, prefetch=1000)


def requeue(stage: Stage, count: int) -> None:
    client = stage.backlog("q", 1000, {"x-delivery-limit": 1 << 30})
    with stage.timed("a storm of rejects at prefetch 100", count):
        client.consume("q", prefetch=100)
        last = 0
        for seen in client.skim(count):
            client.send(*(settle(REJECT, tag, 1) for tag in range(last + 1, seen + 1)))
            last = seen


def unacked(stage: Stage, count: int) -> None:
    """A quorum queue lets no consumer hold this many."""
    client, tags = stage.backlog("q", count, CLASSIC), random.sample(range(1, count + 1), count)
    client.consume("q", prefetch=0)
    max(client.skim(count))
    with stage.timed("requeued at once, and delivered", count):
        client.send(settle(NACK, count, ALL_REQUEUED))
        max(client.skim(count))
    acks = b"".join(settle(ACK, count + tag) for tag in tags[: count // 2])
    with stage.timed("half acked in random order", count // 2):
        client.send(acks)
        client.depth("q")
    rest, other = count - count // 2, stage.connect()
    with stage.timed("the rest taken over by another consumer", rest):
        client.close()
        other.drain("q", rest, prefetch=1000)


def priorities(stage: Stage, count: int) -> None:
    pool = [message("q", SMALL_BODY, priority=random.randrange(256)) for _ in range(5000)]
    fill_and_drain(stage, stage.publisher("q", arguments=CLASSIC | {"x-max-priority": 255}), pool, count)


def expiry(stage: Stage, count: int) -> None:
    """Each message has a time to live of its own, which runs out behind a first one that has none."""
    client = stage.publisher("q", arguments=CLASSIC)
    client.publish([message("q", SMALL_BODY)])
    client.stream([message("q", SMALL_BODY, expiration=random.randrange(1, 50)) for _ in range(500)], count)
    with stage.timed("messages expired", count):
        client.consume("q", prefetch=1)
        client.next_delivery()
        await_depth(other := stage.connect(), "q", 0)
    other.close()


def dead_letters(stage: Stage, count: int) -> None:
    watcher, client = stage.publisher("dead"), stage.backlog("q", count, DEAD_LETTERS)
    with stage.timed("rejected", count):
        client.consume("q", prefetch=1000)
        for seen in client.skim(count):
            client.send(settle(NACK, seen, ALL_DROPPED))
        await_depth(watcher, "dead", count)
    with stage.timed("pushed out by a length limit", count):
        stage.backlog("short", count + 1000, DEAD_LETTERS | {"x-max-length": 1000})
        await_depth(watcher, "dead", 2 * count)
    if stage.is_leveret:
        client.close()
        with stage.timed("redriven by ctl", count):
            stage.ctl("redrive_queue", "dead", f"--limit={count}")
        await_depth(watcher, "q", count)


def deep(stage: Stage, count: int) -> None:
    client = stage.backlog("q", count)
    request = {"count": 100, "ackmode": "ack_requeue_true", "encoding": "base64"}
    stage.time_listing("the first 100 fetched over HTTP", 1, lambda: stage.manage("queues/%2F/q/get", "POST", request))
    await_depth(client, "q", count)
    if stage.is_leveret:
        stage.time_listing("browsed at its end", 1, lambda: stage.ctl("browse_queue", "q", f"--offset={count - 20}"))
        with stage.timed("searched by ctl", count):
            stage.ctl("browse_queue", "q", "--header=no=such")
        client.declare("target")
        with stage.timed("moved by ctl", count):
            stage.ctl("move_messages", "q", "target")
        await_depth(client, "target", count)
    for label, name in [("purged", wire.PURGE), ("deleted", wire.DELETE)]:
        # One call takes about a millisecond, which any hiccup of the machine would outweigh.
        for number in stage.rounds(label, 5 if count < 1_000_000 else 1):
            stage.backlog(queue := f"{label}-{number}", count)
            with stage.timed(label, count, aftermath_seconds=3):
                client.call(name, wire.named(queue) + bytes(1))


def delays(stage: Stage, count: int) -> None:
    client = stage.publisher("q")
    client.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "fanout"})
    client.bind("later", [("q", "", None)])
    waits = (random.randrange(1, 200) for _ in range(5000))
    with stage.timed("delayed by up to 0.2 s, and queued", count):
        client.stream([message("", SMALL_BODY, exchange="later", headers={"x-delay": wait}) for wait in waits], count)
        await_depth(client, "q", count)


def duplicates(stage: Stage, count: int) -> None:
    client = stage.publisher("q", arguments={"x-message-deduplication": True})
    pool = [message("q", SMALL_BODY, headers={"x-deduplication-header": f"key-{index}"}) for index in range(count)]
    fill_and_drain(stage, client, pool, count)
    with stage.timed("dropped", count):
        client.stream(pool, count)
    await_depth(client, "q", 0)


def groups(stage: Stage, count: int) -> None:
    pool = [message("q", SMALL_BODY, headers={"user": random.randrange(count // 20)}) for _ in range(count)]
    fill_and_drain(stage, stage.publisher("q", arguments={"x-group-header": "user"}), pool, count)


def route(stage: Stage, kind: str, bindings: list[tuple[str, wire.Table | None]], pool: Sequence[bytes]) -> None:
    """The bindings lead from the exchange `x` to ten queues, and each message matches one."""
    client, queues = stage.connect(channels=100), [f"q{index}" for index in range(10)]
    client.declare(*queues)
    client.declare_exchange("x", kind)
    with stage.timed("bindings made", len(bindings)):
        client.bind("x", [(queues[index % 10], *binding) for index, binding in enumerate(bindings)])
    client.select_confirms()
    with stage.timed("messages routed", count := max(20_000, 2 * len(bindings))):
        client.stream(pool, count)
    rig.wait_for("the messages", lambda: sum(map(client.depth, queues)) == count)
    stage.time_listing("bindings listed over HTTP", len(bindings), lambda: stage.manage("bindings"))
    with stage.timed("bindings deleted with a queue", len(bindings) // 10):
        client.call(wire.DELETE, wire.named(queues[0]) + bytes(1))
    with stage.timed("bindings deleted with the exchange", len(bindings) * 9 // 10):
        client.call(wire.EXCHANGE_DELETE, wire.named("x") + bytes(1))


def topics(stage: Stage, count: int) -> None:
    keys = (f"eu.shop-{random.randrange(count)}.order.paid" for _ in range(2000))
    forms = ["*.shop-{}.#", "#.shop-{}.order.*", "eu.shop-{}.*.paid"]
    pool = [message(key, SMALL_BODY, exchange="x") for key in keys]
    route(stage, "topic", [(forms[index % 3].format(index), None) for index in range(count)], pool)


def headers(stage: Stage, count: int) -> None:
    def fields(index: int) -> dict[str, str | int]:
        return {"format": "pdf", "region": f"r{index % 7}", "tenant": index}

    pool = [message("", SMALL_BODY, exchange="x", headers=fields(random.randrange(count))) for _ in range(2000)]
    route(stage, "headers", [("", {"x-match": "all"} | fields(index)) for index in range(count)], pool)


def consistent_hash(stage: Stage, count: int) -> None:
    client, queues = stage.connect(channels=100), [f"q{index}" for index in range(count)]
    client.declare(*queues)
    client.declare_exchange("x", "x-consistent-hash")
    client.bind("x", [(queue, "10", None) for queue in queues])
    client.select_confirms()
    pool = [message(f"user-{index}", SMALL_BODY, exchange="x") for index in range(20_000)]
    with stage.timed("messages routed", len(pool)):
        client.stream(pool, len(pool))

"""Migrates a live RabbitMQ cluster. See `migrate`."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import brokers
import pika

# The most that one kill may repeat in a queue.
ROUND = 1000
MIRRORED = [f"orders-{index}" for index in range(4)]
ODD: dict[str, dict[str, Any]] = {
    "quorum": {"arguments": {"x-queue-type": "quorum"}},
    "ranked": {"arguments": {"x-max-priority": 3}},
    "fleeting": {"auto_delete": True},
    "single": {"arguments": {"x-single-active-consumer": True}},
    "capped": {"arguments": {"x-max-length": 2500, "x-max-length-bytes": 100_000}},
}
ODD_MESSAGES = 2500
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


def expect(holds: object, failure: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {failure}")


def until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not holds():
        expect(time.monotonic() < deadline, f"waited in vain until {what}")
        time.sleep(0.02)


def connect(ports: brokers.Ports, vhost: str = "shop") -> Any:
    login = pika.PlainCredentials("app", "p@ss")
    where = pika.ConnectionParameters("127.0.0.1", ports.amqp(1), vhost, login, heartbeat=0)
    return pika.BlockingConnection(where).channel()


def ready(channel: Any, queue: str) -> int:
    return int(channel.queue_declare(queue, passive=True).method.message_count)


def properties(number: int) -> Any:
    if number % 100:
        return pika.BasicProperties(delivery_mode=2, priority=number % 3)
    headers = {"n": number, "path": ["a", {"b": True}], "raw": b"\xff"}
    return pika.BasicProperties(
        "text/plain", "ascii", headers, 2, number % 3, "c", "r", "86400000", f"m{number}", 1, "t", "app", "a"
    )


def fill(channel: Any, queue: str, numbers: range) -> None:
    before = ready(channel, queue)
    for number in numbers:
        channel.basic_publish("events", queue, b"%d" % number, properties(number))
    until(f"{queue} is full", lambda: ready(channel, queue) == before + len(numbers))


def drain(channel: Any, queue: str) -> list[int]:
    numbers, count = [], ready(channel, queue)
    for method, found, body in channel.consume(queue, auto_ack=True, inactivity_timeout=60):
        expect(method, f"{queue} has stalled")
        numbers.append(int(body))
        (found.headers or {}).pop("x-delivery-count", None)
        found.headers = found.headers or None
        expect((method.exchange, method.routing_key) == ("events", queue), f"{queue} has {method}")
        expect(vars(found) == vars(properties(numbers[-1])), f"message {body} of {queue} has {found}")
        if len(numbers) == count:
            break
    channel.cancel()
    return numbers


def set_up(old: brokers.Ports) -> Any:
    def put(path: str, body: object) -> None:
        brokers.manage(old.http_url(0), path, "PUT", body)

    put("users/app", {"password": "p@ss", "tags": ""})
    for vhost in ["shop", "closed"]:
        put(f"vhosts/{vhost}", {})
        put(f"permissions/{vhost}/app", EVERYTHING)
    brokers.manage(old.http_url(0), "permissions/closed/guest", "DELETE")
    two_copies = {"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "automatic", "queue-version": 2}
    put("policies/shop/ha", {"pattern": "^orders", "definition": two_copies})
    closed, channel = connect(old, "closed"), connect(old)
    for each in [closed, channel]:
        each.exchange_declare("events", "direct", durable=True)
    channel.exchange_declare("inner", "fanout", durable=True, internal=True)
    for queue in [*MIRRORED, *ODD]:
        declare(channel, queue, **ODD.get(queue, {}))
    declare(closed, "secret")
    fill(closed, "secret", range(5))
    declare(channel, "log", arguments={"x-queue-type": "stream"})
    channel.queue_declare("private", exclusive=True)
    return channel


def declare(channel: Any, queue: str, **options: Any) -> None:
    channel.queue_declare(queue, durable=True, **options)
    channel.queue_bind(queue, "events", queue)


class Migration:
    def __init__(self, binary: Path, old: brokers.Ports, new: brokers.Ports, log: Path) -> None:
        self.command, self.log = [str(binary), "migrate"], log
        self.environment = os.environ | {"LEVERET_MIGRATE_FROM": old.http_url(0), "LEVERET_URL": new.http_url(0)}

    @contextlib.contextmanager
    def running(self, *options: str) -> Iterator[subprocess.Popen[bytes]]:
        """Kills it when the block ends."""
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [*self.command, *options], env=self.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            brokers.note(f"$ leveret migrate {' '.join(options)}\n{self.log.read_text()}")

    def finish(self, process: subprocess.Popen[bytes], code: int, *texts: str) -> None:
        expect(process.wait(1800) == code, f"the exit code is {process.returncode}")
        for text in texts:
            expect(text in self.log.read_text(), f"the output lacks {text}")

    def run(self, options: list[str], code: int, *texts: str) -> None:
        with self.running(*options) as process:
            self.finish(process, code, *texts)

    def kill_at(self, new: brokers.Ports, arrived: int) -> None:
        def has_arrived() -> bool:
            expect(process.poll() is None, "the migration has ended before it could be killed")
            queues = brokers.manage(new.http_url(1), "queues")
            return bool(sum(queue.get("messages", 0) for queue in queues if queue["name"] in MIRRORED) >= arrived)

        with self.running() as process:
            until(f"{arrived} messages have arrived", has_arrived)


def follow(migration: Migration, source: Any, target: Any, new: brokers.Ports) -> None:
    def has_arrived() -> bool:
        return any(
            (queue["name"], queue.get("messages")) == ("late", 50)
            for queue in brokers.manage(new.http_url(1), "queues")
        )

    with migration.running("--follow", "-p", "shop") as process:
        until("it follows", lambda: "Following" in migration.log.read_text())
        declare(source, "late")
        for number in range(50):
            for queue in ["late", "single"]:
                source.basic_publish("events", queue, b"%d" % number, properties(number))
        until("the new queue has followed", has_arrived)
        process.send_signal(signal.SIGINT)
        migration.finish(process, 0, "Moved 100 messages")
    expect(drain(target, "late") == drain(target, "single") == list(range(50)), "the latecomers differ")


def check(target: Any, queue: str, count: int, kills: int) -> int:
    """Returns how many messages came twice."""
    numbers = drain(target, queue)
    wanted = sorted(range(count), key=lambda number: -(number % 3) if queue == "ranked" else 0)
    expect(list(dict.fromkeys(numbers)) == wanted, f"{queue} has lost messages, or their order")
    expect(len(numbers) - count <= kills * ROUND, f"{queue} has {len(numbers) - count} duplicates")
    return len(numbers) - count


def main() -> None:
    binary = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else brokers.build_leveret()
    messages = int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000
    counts = dict.fromkeys(MIRRORED, messages // len(MIRRORED)) | dict.fromkeys(ODD, ODD_MESSAGES)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder, old = Path(scratch), brokers.Ports.free()
        brokers.start_rabbitmq(stack, "3.13", folder, old, 3, plugins=["management"])
        new = brokers.Ports.free()
        brokers.start_leveret(stack, binary, folder / "leveret", new, 3)
        source, migration = set_up(old), Migration(binary, old, new, folder / "migrate.log")
        for queue, count in counts.items():
            fill(source, queue, range(count))
        path = f"queues/shop/{MIRRORED[0]}"
        until("it is mirrored", lambda: brokers.manage(old.http_url(0), path).get("synchronised_slave_nodes"))

        migration.run(["--dry-run"], 0, "it is a stream", "exclusive to its connection", 'messages in vhost "closed"')
        expect(len(brokers.manage(new.http_url(0), "vhosts")) == 1, "the dry run has made a vhost")
        # A full queue has no room for duplicates, so this one is not interrupted.
        migration.run(["--queues", "^capped$"], 0)
        for share in [0.2, 0.5]:
            migration.kill_at(new, int(messages * share))
        migration.run([], 1, 'Left: queue "secret"', "1 queues may still have messages")
        brokers.manage(old.http_url(0), "permissions/closed/guest", "PUT", EVERYTHING)
        migration.run([], 0, "Moved 5 messages", "No message is left")

        expect(not any(ready(source, queue) for queue in counts), "RabbitMQ still has messages")
        expect(brokers.manage(new.http_url(0), path)["synchronised_slave_nodes"], "the queue has no mirror")
        expect(brokers.manage(new.http_url(0), "exchanges/shop/inner")["internal"], "the exchange has changed")
        target = connect(new)
        repeats = sum(check(target, queue, count, 2) for queue, count in counts.items())
        check(connect(new, "closed"), "secret", 5, 0)
        follow(migration, source, target, new)
        brokers.note(f"{sum(counts.values())} messages came whole and in order, and two kills repeated {repeats}")


if __name__ == "__main__":
    main()

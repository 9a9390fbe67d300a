"""An application that reconnects, and checks that it gets every message that was confirmed."""

import contextlib
import itertools
import json
import threading
import time
from collections.abc import Callable
from typing import Any

import pika
from steps import expect, note, until

POLICY = ["set_policy", "ha", ".*", '{"ha-mode":"exactly","ha-params":2}']
# Each message goes to both. The second is read only at the end, so its backlog lives through every fault.
LIVE, KEPT = "live", "kept"
PERSISTENT = pika.BasicProperties(delivery_mode=2)
# Gives up on a silent node after three seconds. Heartbeats would take fourteen.
SILENCE = {"TCP_KEEPIDLE": 1, "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": 3000}
Ctl = Callable[..., str]


def queues(ctl: Ctl) -> dict[str, Any]:
    rows = json.loads(ctl("list_queues", "name", "leader", "messages", "synchronised_slave_pids", "--formatter=json"))
    return {row["name"]: row for row in rows}


def await_mirrors(ctl: Ctl) -> None:
    until(
        "both queues have a mirror", lambda: all(queues(ctl)[name]["synchronised_slave_pids"] for name in (LIVE, KEPT))
    )


class Client:
    """`addresses` says where it may connect at the moment."""

    def __init__(self, addresses: Callable[[], list[str]], password: str) -> None:
        self.addresses, self.credentials = addresses, pika.PlainCredentials("admin", password)
        self.confirmed = self.connections = 0
        self.received: set[int] = set()
        self.publishing = self.consuming = True
        self.threads = [threading.Thread(target=work, daemon=True) for work in (self.publish, self.consume)]

    def connect(self) -> Any:
        options = {"credentials": self.credentials, "socket_timeout": 1, "tcp_options": SILENCE}
        return pika.BlockingConnection([pika.ConnectionParameters(host, **options) for host in self.addresses()])

    def repeat(self, goes_on: Callable[[], bool], work: Callable[[Any], None]) -> None:
        while goes_on():
            with contextlib.suppress(pika.exceptions.AMQPError, OSError, ValueError), self.connect() as connection:
                work(connection.channel())
            time.sleep(0.1)

    def publish(self) -> None:
        def work(channel: Any) -> None:
            self.connections += 1
            channel.confirm_delivery()
            for queue in (LIVE, KEPT) if self.confirmed == 0 else ():
                channel.queue_declare(queue, durable=True)
                channel.queue_bind(queue, "amq.fanout")
            while self.publishing:
                channel.basic_publish("amq.fanout", "", str(self.confirmed), PERSISTENT, mandatory=True)
                self.confirmed += 1
                # Leaves the processor to the nodes.
                channel.connection.sleep(0.005)

        self.repeat(lambda: self.publishing, work)

    def consume(self) -> None:
        def work(channel: Any) -> None:
            for method, _, body in channel.consume(LIVE, inactivity_timeout=0.1):
                if not self.consuming:
                    return
                if method:
                    self.received.add(int(body))
                    channel.basic_ack(method.delivery_tag)

        self.repeat(lambda: self.consuming, work)

    def start(self) -> None:
        for thread in self.threads:
            thread.start()
        self.await_flow("the start")

    def await_flow(self, after: str) -> None:
        goal = self.confirmed + 50
        until(f"messages flow after {after}", lambda: self.confirmed > goal and goal in self.received)
        note(f"messages flow after {after}")

    def stop(self) -> None:
        self.publishing = False
        self.threads[0].join()
        until(f"every confirmed message has come from {LIVE}", lambda: self.received >= set(range(self.confirmed)))
        self.consuming = False
        self.threads[1].join()
        expect(self.connections > 1, "no fault has reached the publisher")

    def expect_backlog(self, count: int) -> None:
        """The first so many messages are there, in order. They stay in the queue."""
        with self.connect() as connection:
            channel = connection.channel()
            depth = channel.queue_declare(KEPT, passive=True).method.message_count
            bodies = [body for _, _, body in itertools.islice(channel.consume(KEPT, inactivity_timeout=20), depth)]
        # A publish whose confirm was cut off is sent again.
        numbers = list(dict.fromkeys(map(int, bodies)))[:count]
        lost = sorted(set(range(count)) - set(numbers))
        expect(not lost, f"{len(lost)} confirmed messages are lost, from {lost[:10]}")
        expect(numbers == sorted(numbers), "the messages are out of order")
        note(f"all {count} confirmed messages are there, in order, from {self.connections} connections")

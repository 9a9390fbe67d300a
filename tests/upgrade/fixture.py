"""Fills a node with what `mod.rs` expects. See `make-fixture`."""

import contextlib
import os
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import brokers
import pika

TEN_YEARS_MS = 315_360_000_000


def define(url: str, data: Path) -> None:
    def put(path: str, body: object) -> None:
        brokers.manage(url, path, "PUT", body)

    put("vhosts/shop", {"description": "the shop"})
    put("users/app", {"password": "secret", "tags": "monitoring"})
    put("permissions/shop/app", {"configure": "", "write": ".*", "read": ".*"})
    put("policies/shop/once", {"pattern": "^once$", "definition": {"message-deduplication": True}})
    put("queues/shop/once", {"durable": True, "arguments": {"x-cache-ttl": TEN_YEARS_MS}})
    put("queues/shop/ranked", {"durable": True, "arguments": {"x-max-priority": 5}})
    put("queues/shop/tried", {"durable": True, "arguments": {"x-delivery-limit": 9}})
    brokers.manage(url, "bindings/shop/e/amq.topic/q/ranked", "POST", {"routing_key": "order.#"})
    turn = 0
    while not (data / "metadata/snapshot").exists():
        put("global-parameters/turn", {"value": (turn := turn + 1)})
    # These are only in the log.
    put("queues/shop/due", {"durable": True})
    delayed = {"type": "x-delayed-message", "durable": True, "arguments": {"x-delayed-type": "fanout"}}
    put("exchanges/shop/later", delayed)
    brokers.manage(url, "bindings/shop/e/later/q/due", "POST", {})


def fill(channel: Any) -> None:
    def send(exchange: str, key: str, number: int, **properties: Any) -> None:
        channel.basic_publish(exchange, key, number.to_bytes(8), pika.BasicProperties(delivery_mode=2, **properties))

    channel.confirm_delivery()
    for number in range(9):
        send("amq.topic", "order.new", number, priority=number % 3, headers={"shop": "north"})
    for number in range(2):
        send("", "once", number, message_id=f"key-{number}")
        send("", "tried", number)
    channel.basic_ack(channel.basic_get("once")[0].delivery_tag)
    for _ in range(3):
        channel.basic_reject(channel.basic_get("tried")[0].delivery_tag)
    channel.queue_declare("tried", passive=True)
    send("later", "", 7, headers={"x-delay": 20_000})


def main() -> None:
    binary, archive = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        data, ports = Path(scratch) / "n1", brokers.Ports.free()
        command = [binary, "server", "--node-name=n1", f"--data-dir={data}"]
        listeners = {"amqp": ports.amqp(0), "http": ports.http(0), "cluster": ports.cluster(0)}
        command += [f"--{kind}-listen=127.0.0.1:{port}" for kind, port in listeners.items()]
        url, plain = ports.http_url(0), {"PATH": os.environ["PATH"]}
        with brokers.running(command, data.with_suffix(".log"), lambda: brokers.is_ready(url), signal.SIGTERM, plain):
            define(url, data)
            where = pika.ConnectionParameters("127.0.0.1", ports.amqp(0), "shop")
            with contextlib.closing(pika.BlockingConnection(where)) as connection:
                fill(connection.channel())
        (data / "ctl.json").unlink(missing_ok=True)
        with tarfile.open(archive, "w:gz") as packed:
            packed.add(data, "n1")


if __name__ == "__main__":
    main()

"""An ordinary pika application: publishes with confirms through one node and consumes through another.

Usage: shop.py DECLARE_URL PUBLISH_URL CONSUME_URL. It prints "running" once messages flow, goes on until
its input ends and a little longer, and fails if a confirmed message is lost or a channel closes.
"""

import select
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pika

QUEUE = "events_#ha#_"
MESSAGES_BEFORE_AND_AFTER = 200
PATIENCE_SECONDS = 30


def connect(url: str) -> Any:
    return pika.BlockingConnection(pika.URLParameters(url))


def declare(url: str) -> None:
    with connect(url) as connection:
        channel = connection.channel()
        channel.exchange_declare("shop", "topic", durable=True)
        channel.queue_declare(QUEUE, durable=True, arguments={"x-max-priority": 10, "x-expires": 600_000})
        channel.queue_bind(QUEUE, "shop", "com.shop.#")


def publish(url: str) -> int:
    """Returns how many messages were confirmed. A nack or a return raises."""
    with connect(url) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        count, left = 0, MESSAGES_BEFORE_AND_AFTER
        while left:
            properties = pika.BasicProperties(delivery_mode=2, priority=count % 10)
            channel.basic_publish("shop", "com.shop.order.placed", str(count), properties, mandatory=True)
            count += 1
            if count == MESSAGES_BEFORE_AND_AFTER:
                print("running", flush=True)
            left -= bool(select.select([sys.stdin], [], [], 0)[0])
        return count


def main() -> None:
    declare_url, publish_url, consume_url = sys.argv[1:]
    declare(declare_url)
    received: set[int] = set()

    def take(channel: Any, method: Any, _: Any, body: bytes) -> None:
        if int(body) in received and not method.redelivered:
            sys.exit(f"message {int(body)} came again without the redelivered flag")
        received.add(int(body))
        channel.basic_ack(method.delivery_tag)

    with connect(consume_url) as connection, ThreadPoolExecutor() as pool:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=20)
        channel.basic_consume(QUEUE, take)
        published = pool.submit(publish, publish_url)
        while not published.done():
            connection.process_data_events(0.1)
        confirmed, deadline = set(range(published.result())), time.monotonic() + PATIENCE_SECONDS
        while received != confirmed:
            if time.monotonic() > deadline:
                sys.exit(f"lost: {sorted(confirmed - received)}")
            connection.process_data_events(0.1)
        if not channel.consumer_tags:
            sys.exit("the consumer was cancelled")
    print(f"{len(confirmed)} confirmed, all received")


if __name__ == "__main__":
    main()

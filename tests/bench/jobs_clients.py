"""Jobs of the tour in which clients come, go, and wait for each answer."""

import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import brokers
import rig
import wire
from rig import RunError
from stage import CLASSIC, SMALL_BODY, Stage
from wire import ACK, CHANNEL_CLOSE, CHANNEL_OPEN, GET, message, settle


def transactions(stage: Stage, count: int) -> None:
    client, one = stage.connect(), message("q")
    client.declare("q")
    client.call(wire.TX_SELECT)
    with stage.timed("commits of one message", count):
        for _ in range(count):
            client.send(one)
            client.call(wire.COMMIT)
    with stage.timed("messages in one commit", 10 * count):
        client.send(one * (10 * count))
        client.call(wire.COMMIT)


def get(stage: Stage, count: int) -> None:
    client, request = stage.backlog("q", 10 * count), wire.method(GET, wire.named("q") + bytes(1))
    with stage.timed("gets and acks", count):
        for tag in range(1, count + 1):
            client.send(request)
            client.expect(wire.ok(GET))
            client.send(settle(ACK, tag))


def consumers(stage: Stage, count: int) -> None:
    """`count` consumers with a prefetch of 1 share a queue, on connections of up to 1,000 channels."""
    publisher, each = stage.publisher("q"), min(count, 1000)
    connections = [stage.connect(each) for _ in range(count // each)]
    with stage.timed("consumers added", count):
        for connection in connections:
            for channel in connection.channels:
                connection.consume("q", prefetch=1, channel=channel)
    rounds, one = 20, message("q", SMALL_BODY)
    with stage.timed("messages at prefetch 1", rounds * count):
        for tag in range(1, rounds + 1):
            publisher.stream([one], count)
            for connection in connections:
                max(connection.skim(each))
                connection.send(*(settle(ACK, tag, channel=channel) for channel in connection.channels))
    with stage.timed("consumers closed", count):
        for connection in connections:
            connection.close()


def churn(stage: Stage, count: int) -> None:
    with stage.timed("connections", count):
        for _ in range(count):
            stage.connect().close()
    client = stage.connect(channels=2)
    client.declare("q")

    def reopen() -> None:
        client.call(CHANNEL_CLOSE, wire.GOODBYE, channel=2)
        client.call(CHANNEL_OPEN, bytes(1), channel=2)

    with stage.timed("channels", 5 * count):
        for _ in range(5 * count):
            reopen()
    one = message("q", channel=2)
    with stage.timed("a channel for each message", 2 * count):
        for _ in range(2 * count):
            client.send(one)
            reopen()
    with stage.timed("connections with a bound exclusive queue", count):
        for index in range(count):
            owner = stage.connect()
            owner.declare(f"own-{index}", flags=wire.EXCLUSIVE, arguments=CLASSIC)
            owner.bind("amq.topic", [(f"own-{index}", f"news.{index}", None)])
            owner.close()


def exclusive(stage: Stage, count: int) -> None:
    owner, names = stage.connect(channels=100), [f"own-{index}" for index in range(count)]
    with stage.timed("queues of one connection declared", count):
        owner.declare(*names, flags=wire.EXCLUSIVE, arguments=CLASSIC)
    with stage.timed("and deleted with it", count):
        owner.close()
        # RabbitMQ says close-ok before it has deleted them.
        for name in names[:: count // 3]:
            rig.wait_for("the deletion", partial(is_gone, stage, name), pause=0.005)


def is_gone(stage: Stage, queue: str) -> bool:
    try:
        stage.connect().depth(queue)
    except RunError as refusal:
        return "NOT_FOUND" in str(refusal)
    return False


def request_reply(stage: Stage, count: int) -> None:
    """Requests go through a durable queue, without confirms."""
    server = stage.connect()
    server.declare("requests")
    server.consume("requests", prefetch=0, auto_ack=True)
    for label, reply_to in [("direct reply-to", "amq.rabbitmq.reply-to"), ("a reply queue", "replies")]:
        client, request = stage.connect(), message("requests", SMALL_BODY, reply_to=reply_to)
        client.declare("replies", flags=wire.EXCLUSIVE, arguments=CLASSIC)
        client.consume(reply_to, prefetch=0, auto_ack=True)
        with stage.timed(f"calls with {label}", count):
            for _ in range(count):
                client.send(request)
                # The address is the last property, after the delivery mode and its own length.
                address = server.next_delivery().header[16:].decode()
                server.send(message(address, b"answer", persistent=False))
                client.next_delivery()
        client.call(wire.DELETE, wire.named("replies") + bytes(1))


def flow(stage: Stage, label: str, count: int, publisher: wire.Connection, consumer: wire.Connection) -> None:
    """Messages of 1 KiB pass through the queue `q`."""
    pool = [message("q") for _ in range(500)]
    with ThreadPoolExecutor(1) as threads, stage.timed(label, count):
        draining = threads.submit(consumer.drain, "q", count, prefetch=1000)
        publisher.stream(pool, count)
        draining.result()


def three_copies(stage: Stage, count: int) -> None:
    if stage.is_leveret:
        stage.policy("^q$", {"ha-params": 3})
    flow(stage, "messages", count, stage.publisher("q"), stage.connect())


def tls(stage: Stage, count: int) -> None:
    """One node, whose TLS listener has the port of a second."""
    cluster = stage.cluster
    certificate, key = cluster.folder / "server.pem", cluster.folder / "server.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    files = {"ssl_options.certfile": str(certificate), "ssl_options.keyfile": str(key)}
    stage.start_alone(files | {"listeners.ssl.default": f"127.0.0.1:{cluster.ports.amqp(1)}"})
    rig.wait_for("the TLS listener", partial(brokers.accepts, cluster.ports.amqp(1)))
    context = ssl.create_default_context(cafile=certificate)
    # The key exchange is most of a connection's cost, so it is not left to the system's settings.
    context.set_ecdh_curve("prime256v1")

    def connect() -> wire.Connection:
        return wire.Connection(cluster, node=1, tls=context)

    with stage.timed("connections", count // 200):
        for _ in range(count // 200):
            connect().close()
    publisher = connect()
    publisher.declare("q")
    publisher.select_confirms()
    flow(stage, "messages", count, publisher, connect())

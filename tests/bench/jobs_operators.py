"""Jobs of the tour that operators and their tools do."""

import subprocess
import time
from dataclasses import replace
from functools import partial
from typing import Any

import brokers
import rig
import wire
from rig import RunError
from stage import SMALL_BODY, Stage, Timing


def scrape(stage: Stage, path: str) -> None:
    ports = stage.cluster.ports
    port = ports.http(0) if stage.is_leveret else ports.metrics(0)
    brokers.fetch(f"http://127.0.0.1:{port}/{path}")


def bound_queues(names: list[str]) -> dict[str, Any]:
    """Definitions that bind each queue to amq.fanout."""
    queues = [{"vhost": "/", "name": name, "durable": True, "auto_delete": False, "arguments": {}} for name in names]
    common = {"vhost": "/", "source": "amq.fanout", "destination_type": "queue", "routing_key": "", "arguments": {}}
    return {"queues": queues, "bindings": [common | {"destination": name} for name in names]}


def many_queues(stage: Stage, count: int) -> None:
    names = [f"q{index}" for index in range(count)]
    definitions = bound_queues(names)
    with stage.timed("imported, with a binding each", count):
        stage.manage("definitions", "POST", definitions)
    client = stage.publisher()
    with stage.timed("reached by a fanout of 10 messages", count):
        client.stream([wire.message("", SMALL_BODY, exchange="amq.fanout")], 10)

    paths = {
        "exported": "definitions",
        "listed over HTTP": "queues",
        "a page of them, by name": "queues?page=2&page_size=100",
        "a page of them, by depth": "queues?page=2&page_size=100&sort=messages&sort_reverse=true",
        "summed up in the overview": "overview",
    }
    for label, path in paths.items():
        stage.time_listing(label, count, partial(brokers.fetch, f"{stage.cluster.ports.http_url(0)}/api/{path}"))
    stage.time_listing("listed by ctl", count, lambda: stage.ctl("list_queues", "name", "messages"))
    stage.time_listing("scraped as totals", count, lambda: scrape(stage, "metrics"))
    stage.time_listing("scraped one by one", count, lambda: scrape(stage, "metrics/per-object"))

    def have_shrunk() -> bool:
        return all(client.depth(name) == 1 for name in names[:: max(1, count // 50)])

    with stage.timed("given a length limit by policy", count):
        stage.policy("^q", {"max-length": 1})
        # A quorum queue applies the limit at its next message.
        client.publish([wire.message("", SMALL_BODY, exchange="amq.fanout")])
        rig.wait_for("the limit", have_shrunk, pause=0.002)
    if stage.is_leveret:
        with stage.timed("given a third copy by policy", count):
            stage.policy("^q", {"ha-params": 3})
            rig.wait_for("the copies", lambda: stage.manage("cluster")["short_of_copies"] == 0)
    with stage.timed("deleted", count):
        stage.connect(channels=100).call_all(wire.DELETE, [wire.named(name) + bytes(1) for name in names])


def page(stage: Stage, count: int) -> None:
    """The browser shares the cores with the nodes, and so would disturb the bystander: stalls are not counted."""
    stage.manage("definitions", "POST", bound_queues([f"queue-{index}" for index in range(count)]))
    views = {
        "queues, in the list's first page": ("queues", "queue-0"),
        "queues, beside one that is opened": ("queues/%2F/queue-0", "amq.fanout"),
        "bindings, on their exchange's page": ("exchanges/%2F/amq.fanout", "queue-0"),
    }
    for label, (route, text) in views.items():
        command = [str(brokers.ROOT / "tests/ui/time"), stage.cluster.ports.http_url(0), route, text]
        stage.timings[label] = Timing(count, float(subprocess.check_output(command)))


def migration(stage: Stage, count: int) -> None:
    """From four classic queues of one RabbitMQ node."""
    cluster, names = stage.cluster, [f"q{index}" for index in range(4)]
    options = rig.Options(**vars(cluster.options) | {"ports": brokers.Ports.free()})
    old = Stage(replace(cluster, options=options, folder=cluster.folder / "old", nodes=range(1)), is_leveret=False)
    old.cluster.folder.mkdir()
    old.start_rabbitmq()
    old.publisher(*names).stream([wire.message(name, SMALL_BODY) for name in names * 125], count)
    addresses = {"LEVERET_MIGRATE_FROM": options.ports.http_url(0), "LEVERET_URL": cluster.ports.http_url(0)}
    with stage.timed("messages moved from RabbitMQ", count):
        subprocess.run([options.leveret, "migrate"], env=addresses, capture_output=True, check=True)
    if (found := sum(map(stage.connect().depth, names))) != count:
        raise RunError(f"{found} of {count} messages have arrived")


def many_connections(stage: Stage, count: int) -> None:
    stage.publisher("q")
    for _ in range(count):
        stage.connect().consume("q", prefetch=1)
    # RabbitMQ lists from statistics, which come every 5 s.
    rig.wait_for("the listing", lambda: len(stage.manage("consumers")) == count, pause=1)
    for kind in ["connections", "channels", "consumers"]:
        url = f"{stage.cluster.ports.http_url(0)}/api/{kind}"
        stage.time_listing(f"{kind} listed over HTTP", count, partial(brokers.fetch, url))
    stage.time_listing("connections listed by ctl", count, lambda: stage.ctl("list_connections"))


def calls(stage: Stage, count: int) -> None:
    stage.publisher("q")
    message = {"properties": {"delivery_mode": 2}, "routing_key": "q", "payload": "x", "payload_encoding": "string"}
    with stage.timed("publishes over HTTP", count):
        for _ in range(count):
            stage.manage("exchanges/%2F/amq.default/publish", "POST", message)
    with stage.timed("gets over HTTP", count):
        for _ in range(count):
            stage.manage("queues/%2F/q/get", "POST", {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"})
    with stage.timed("users added over HTTP", count):
        for index in range(count):
            stage.manage(f"users/user-{index}", "PUT", {"password": "secret", "tags": ""})
    stage.time_listing("ctl status", 1, lambda: stage.ctl("status"))


def restart(stage: Stage, count: int) -> None:
    """One node is killed with `count` queues of 100 messages."""
    names = [f"q{index}" for index in range(count)]
    stage.start_alone()
    client = stage.connect(channels=100)
    client.declare(*names)
    client.select_confirms()
    client.stream([wire.message(name, SMALL_BODY) for name in names], 100 * count)
    # RabbitMQ's classic queues confirm before they have written.
    time.sleep(1)
    stage.cluster.stack.close()
    with stage.timed("queues served again", count):
        stage.start_alone()
        if (found := stage.connect().depth(names[-1])) != 100:
            raise RunError(f"the last queue has {found} of 100 messages")

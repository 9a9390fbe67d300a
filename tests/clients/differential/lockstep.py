"""Does the same on both brokers, waits until they are at rest, and compares what they said."""

import base64
import json
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from brokers import HTTP
from client import WORK_CHANNEL, Client, Method, Side, Transcript
from pika import spec

# How long one broker may lag behind the other.
LAG_SECONDS = 1.5
OBSERVER = "observer"


class DisagreementError(Exception):
    pass


@dataclass
class Broker:
    amqp_url: str
    http_url: str
    vhost: str
    # Part of every policy for queues, since only one policy applies to each.
    mirroring: dict[str, Any] = field(default_factory=dict)

    def manage(self, verb: str, path: str, body: dict[str, Any] | None = None) -> None:
        address = urlsplit(self.amqp_url)
        login = f"{unquote(address.username or 'guest')}:{unquote(address.password or 'guest')}"
        headers = {"authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        url = f"{self.http_url}/api/{path.format(vhost=quote(self.vhost, safe=''))}"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, headers | {"content-type": "application/json"}, method=verb)
        HTTP.open(request, timeout=30).close()

    def set_policy(self, name: str, pattern: str, definition: dict[str, Any], priority: int = 1) -> None:
        body = {"pattern": pattern, "definition": definition | self.mirroring, "priority": priority}
        self.manage("PUT", f"policies/{{vhost}}/{name}", body)


def differences(theirs: Any, ours: Any, path: str) -> Iterator[str]:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs | ours):
            yield from differences(theirs.get(key), ours.get(key), f"{path}/{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from differences(pair[0], pair[1], f"{path}/{index}")
    elif theirs != ours:
        yield f"  {path}\n    RabbitMQ: {theirs}\n    Leveret:  {ours}"


class Lockstep:
    def __init__(self, brokers: list[Broker], pause_seconds: float) -> None:
        self.brokers, self.pause_seconds = brokers, pause_seconds
        self.sides = [Side(broker.amqp_url, broker.vhost) for broker in brokers]
        self.clients: dict[str, list[Client]] = {}
        # Each queue that may exist, and the client that is allowed to ask about it.
        self.queues: dict[str, str] = {}
        self.counts_consumers = True
        self.ready = 0
        self.log: list[str] = []

    def connect(self, name: str) -> list[Client]:
        if name not in self.clients or not self.clients[name][0].channels:
            self.clients[name] = [Client(side, name) for side in self.sides]
        return self.clients[name]

    def is_working(self, name: str) -> bool:
        return name in self.clients and WORK_CHANNEL in self.clients[name][0].channels

    def step(self, name: str, method: Method | Callable[[Client], Method], content: Any = None) -> Transcript:
        """Sends a method, which may be made for each side, and returns what both brokers said."""
        for client in self.connect(name):
            if WORK_CHANNEL not in client.channels:
                client.forget_work()
                client.open(WORK_CHANNEL)
        methods = [method(client) if callable(method) else method for client in self.clients[name]]
        fields = vars(methods[0]) | (vars(content[0]) if content else {})
        described = {key: value for key, value in fields.items() if value not in (None, False, {})}
        self.log.append(f"{name}: {methods[0].NAME} {described} {content[1] if content else ''}")
        channel = 0 if isinstance(methods[0], spec.Connection.Close) else WORK_CHANNEL
        for client, own in zip(self.clients[name], methods, strict=True):
            client.send(channel, own, content)
            if not own.synchronous or getattr(own, "nowait", False):
                client.send(channel, spec.Channel.Flow(active=True))
        for client in self.clients[name]:
            client.reply(channel)
        for reply in self.sides[0].transcript.get(f"{name} replies", []):
            if reply["method"] == "Queue.DeclareOk" and not reply["queue"].startswith("amq.rabbitmq"):
                self.queues.setdefault(reply["queue"], name)
        return self.compare()

    def look(self, at: int) -> dict[str, Any]:
        """Reads all that one broker has sent so far. Returns its transcript, with each queue's counts."""
        seen: dict[str, Any] = {}
        for channel, (queue, name) in enumerate(self.queues.items(), WORK_CHANNEL + 1):
            client = self.clients[name][at]
            client = client if client.channels else self.connect(OBSERVER)[at]
            client.open(channel)
            answer = client.call(channel, spec.Queue.Declare(queue=queue, passive=True))
            if isinstance(answer, spec.Queue.DeclareOk):
                seen[f"queue {queue}"] = answer.message_count, self.counts_consumers and answer.consumer_count
            else:
                seen[f"queue {queue}"] = answer.reply_code
        working = [pair[at] for pair in self.clients.values() if WORK_CHANNEL in pair[at].channels]
        for client in working:
            client.send(WORK_CHANNEL, spec.Channel.Flow(active=True))
        for client in working:
            client.reply(WORK_CHANNEL)
        return seen | {stream: list(entries) for stream, entries in self.sides[at].transcript.items()}

    def compare(self) -> Transcript:
        deadline, before = time.monotonic() + LAG_SECONDS, None
        while True:
            time.sleep(self.pause_seconds)
            theirs, ours = self.look(0), self.look(1)
            if theirs == ours == before:
                break
            if theirs != ours and time.monotonic() > deadline:
                raise DisagreementError("\n".join(differences(theirs, ours, "")))
            before = theirs
        self.log += [f"    {stream}: {entry}" for stream, entry in theirs.items()]
        self.queues = {queue: name for queue, name in self.queues.items() if theirs[f"queue {queue}"] != 404}
        self.ready = sum(counts[0] for counts in theirs.values() if isinstance(counts, tuple))
        said = self.sides[0].transcript.copy()
        for side in self.sides:
            side.transcript.clear()
        return said

    def clean_up(self, queues: list[str], exchanges: list[str]) -> None:
        for client in (client for pair in self.clients.values() for client in pair if client.channels):
            client.hang_up()
        for side in self.sides:
            client = Client(side, "cleaner")
            methods: list[Method] = [spec.Queue.Delete(queue=queue) for queue in queues]
            for method in methods + [spec.Exchange.Delete(exchange=exchange) for exchange in exchanges]:
                client.open(WORK_CHANNEL)
                client.call(WORK_CHANNEL, method)
            client.call(0, spec.Connection.Close(200, "", 0, 0))

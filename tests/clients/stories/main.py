"""Runs real clients against three nodes. They use n2 and n3, while n1, which leads their queue, is killed."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import brokers
from tasks import add, app

HERE = Path(__file__).parent
PATIENCE_SECONDS = 60
TWO_COPIES = '{"ha-mode":"exactly","ha-params":2,"ha-sync-mode":"automatic"}'
SET_UP = [
    ["add_vhost", "/path"],
    ["add_user", "name", "password"],
    ["set_permissions", "-p", "/path", "name", ".*", ".*", ".*"],
    ["set_policy", "ha-two", ".*_#ha#_", TWO_COPIES, "-p", "/path"],
    ["set_policy", "ha-cluster-2", "^#cluster#_", TWO_COPIES, "-p", "/path"],
]


def expect(holds: object, failure: str) -> None:
    if not holds:
        raise AssertionError(failure)


def wait_until(holds: Callable[[], object], failure: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        expect(time.monotonic() < deadline, failure)
        time.sleep(0.1)


@dataclass
class Cluster:
    binary: Path
    folder: Path
    ports: brokers.Ports

    def url(self, node: int) -> str:
        return f"amqp://name:password@127.0.0.1:{self.ports.amqp(node)}/%2Fpath"

    def ctl(self, *arguments: str) -> None:
        command = [str(self.binary), "ctl", "--data-dir", str(self.folder / "n2"), *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=PATIENCE_SECONDS)

    def queue(self, name: str) -> Any:
        url = f"{self.ports.http_url(1)}/api/queues/%2Fpath/{quote(name)}"
        login = {"authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}
        with brokers.HTTP.open(urllib.request.Request(url, headers=login), timeout=30) as answer:
            return json.load(answer)

    def kill_leader(self, name: str) -> None:
        queue = self.queue(name)
        expect(queue["node"] == "n1" and queue["synchronised_slave_nodes"], f"n1 should lead a mirrored queue: {queue}")
        os.kill(int((self.folder / "n1.pid").read_text()), signal.SIGKILL)


def run_shop(cluster: Cluster, program: list[str]) -> str:
    command = program + [cluster.url(node) for node in range(3)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shop:
        try:
            expect(shop.stdout and shop.stdout.readline() == "running\n", "the program did not get going")
            cluster.kill_leader("events_#ha#_")
            outcome, _ = shop.communicate(timeout=PATIENCE_SECONDS)
        finally:
            shop.kill()
    expect(shop.returncode == 0, f"the program exited with {shop.returncode}")
    return outcome.strip()


def run_celery(cluster: Cluster) -> str:
    cluster.ctl("set_policy", "celery", "^celery$", TWO_COPIES, "-p", "/path")
    with app.connection_for_write(cluster.url(0)) as connection:
        app.amqp.queues["celery"](connection.default_channel).declare()
    os.environ["CELERY_BROKER_URL"] = cluster.url(2)
    worker = [sys.executable, "-m", "celery", "--app=tasks", "worker", "--loglevel=info", "--hostname=worker@test"]
    worker += ["--concurrency=2", "--prefetch-multiplier=1"]
    environment = os.environ | {"CELERY_BROKER_URL": cluster.url(1), "PYTHONPATH": str(HERE)}
    log = cluster.folder / "worker.log"
    control = app.control.inspect(["worker@test"], timeout=10)

    def sum_up(count: int, **options: int) -> Callable[[], None]:
        results = [add.apply_async((number, number), **options) for number in range(count)]
        return lambda: expect(
            [result.get(PATIENCE_SECONDS) for result in results] == list(range(0, 2 * count, 2)), "a result is wrong"
        )

    with brokers.running(worker, log, lambda: "ready." in log.read_text(), signal.SIGKILL, environment):
        sum_up(20)()
        # The worker holds these unacknowledged, which it can only do by raising its prefetch of 2.
        check_countdowns = sum_up(10, countdown=10)
        wait_until(lambda: len(control.scheduled()["worker@test"]) == 10, "the worker does not hold all countdowns")
        cluster.kill_leader("celery")
        sum_up(50)()
        check_countdowns()
        expect(control.ping() == {"worker@test": {"ok": "pong"}}, "the worker does not answer remote control")
        expect(control.stats()["worker@test"]["total"] == {"tasks.add": 80}, "a task ran twice")
        expect("Connection to broker lost" not in log.read_text(), "the worker lost its connection")
    return "80 tasks ran once each, 10 of them countdowns held through the kill"


STORIES: dict[str, Callable[[Cluster], str]] = {
    "pika": lambda cluster: run_shop(cluster, [sys.executable, str(HERE / "shop.py")]),
    "amqplib": lambda cluster: run_shop(cluster, ["node", str(HERE / "shop.js")]),
    "Celery": run_celery,
}


def main() -> None:
    binary = Path(sys.argv[1]).resolve() if sys.argv[1:] else brokers.build_leveret()
    for ending in signal.SIGTERM, signal.SIGALRM:
        signal.signal(ending, lambda number, _: sys.exit(signal.strsignal(number)))
    for name, story in STORIES.items():
        signal.alarm(2 * PATIENCE_SECONDS)
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="leveret-clients-")))
            cluster = Cluster(binary, folder, brokers.Ports.free())
            brokers.start_leveret(stack, binary, folder, cluster.ports, 3)
            try:
                for arguments in SET_UP:
                    cluster.ctl(*arguments)
                print(f"{name}: {story(cluster)}", flush=True)
            except BaseException:
                for log in sorted(folder.glob("*.log")):
                    brokers.note(f"--- the end of {log.name}\n{log.read_text(errors='replace')[-3000:]}")
                brokers.note(f"{name} failed")
                raise


if __name__ == "__main__":
    main()

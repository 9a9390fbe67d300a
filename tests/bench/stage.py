"""Where a job of the tour runs: on either broker, with a clock, and with a bystander who feels any stall."""

import contextlib
import multiprocessing
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import brokers
import rig
import wire
from rig import MIB, RABBITMQ_VERSION, Cluster, RunError

CLASSIC = {"x-queue-type": "classic"}
TWO_COPIES = {"ha-mode": "exactly", "ha-params": 2}
SMALL_BODY = 100


@dataclass
class Timing:
    count: int
    seconds: float
    # Only Leveret's clusters are watched for these.
    stall_ms: float | None = None
    memory_mib: float | None = None

    @property
    def rate(self) -> float:
        return self.count / self.seconds


class Bystander:
    """Publishes to a queue of its own a hundred times a second."""

    def __init__(self, cluster: Cluster) -> None:
        cluster.mirror("bystander")
        self.connection = wire.publisher(cluster, ["bystander"])
        self.orders, theirs = multiprocessing.Pipe()
        cluster.fork(lambda: self.watch(cluster, theirs))
        theirs.close()

    def watch(self, cluster: Cluster, orders: Any) -> None:
        message, longest, peak = wire.message("bystander", SMALL_BODY), 0.0, 0
        while True:
            start = time.monotonic()
            self.connection.publish([message])
            longest, peak = max(longest, time.monotonic() - start), max(peak, *cluster.memory())
            if orders.poll(0.01):
                orders.recv()
                orders.send((longest * 1000, peak / MIB))
                longest, peak = 0, 0

    def report(self) -> tuple[float, float]:
        """The longest wait for a confirm, and the most memory of a node, since the last report."""
        try:
            self.orders.send(None)
            stall_ms, memory_mib = self.orders.recv()
        except (EOFError, OSError):
            raise RunError("the bystander has failed") from None
        return stall_ms, memory_mib


@dataclass
class Stage:
    """A durable queue has two copies on Leveret. On RabbitMQ it is a quorum queue, unless it is `CLASSIC`."""

    cluster: Cluster
    is_leveret: bool
    timings: dict[str, Timing] = field(default_factory=dict)
    bystander: Bystander | None = None
    rabbitmq_environment: dict[str, str] | None = None

    @contextlib.contextmanager
    def timed(self, label: str, count: int, aftermath_seconds: float = 0) -> Iterator[None]:
        """The bystander also watches the aftermath, which is not timed."""
        watched = self.bystander.report if self.bystander else lambda: (None, None)
        watched()
        start = time.monotonic()
        yield
        seconds = time.monotonic() - start
        time.sleep(aftermath_seconds if self.bystander else 0)
        self.timings[label] = Timing(count, seconds, *watched())

    def time_listing(self, label: str, count: int, call: Callable[[], object]) -> None:
        """The median of three, each after a pause that lets any cache go stale."""
        for _ in self.rounds(label, 3):
            time.sleep(0.3)
            with self.timed(label, count):
                call()

    def rounds(self, label: str, count: int) -> Iterator[int]:
        """Each round times the label once. The median stands, with the longest stall of all."""
        timings = []
        for number in range(count):
            yield number
            timings.append(self.timings[label])
        stalls = [timing.stall_ms for timing in timings if timing.stall_ms is not None]
        median = sorted(timings, key=lambda timing: timing.seconds)[count // 2]
        self.timings[label] = replace(median, stall_ms=max(stalls, default=None))

    def connect(self, channels: int = 1) -> wire.Connection:
        return wire.Connection(self.cluster, channels=channels)

    def publisher(self, *queues: str, arguments: wire.Table | None = None) -> wire.Connection:
        connection = self.connect()
        connection.declare(*queues, arguments=arguments)
        connection.select_confirms()
        return connection

    def backlog(self, queue: str, count: int, arguments: wire.Table | None = None) -> wire.Connection:
        connection = self.publisher(queue, arguments=arguments)
        connection.stream([wire.message(queue, SMALL_BODY) for _ in range(500)], count)
        return connection

    def manage(self, path: str, verb: str = "GET", body: Any = None) -> Any:
        return brokers.manage(self.cluster.ports.http_url(0), path, verb, body)

    def policy(self, pattern: str, definition: dict[str, Any]) -> None:
        definition = (TWO_COPIES if self.is_leveret else {}) | definition
        self.manage("policies/%2F/job", "PUT", {"pattern": pattern, "definition": definition, "priority": 1})

    def ctl(self, *words: str) -> str:
        options = self.cluster.options
        if self.is_leveret:
            command = [options.leveret, "ctl", f"--data-dir={self.cluster.folder / 'n1'}"]
        else:
            prefix = brokers.install_rabbitmq(RABBITMQ_VERSION, options.cache)
            command = [prefix / "lib/rabbitmq/sbin/rabbitmqctl", "-n", "n1@localhost"]
        return subprocess.check_output([*command, "-q", *words], env=self.rabbitmq_environment, text=True)

    def start_rabbitmq(self, settings: dict[str, str] | None = None) -> None:
        cluster = self.cluster
        self.rabbitmq_environment = brokers.start_rabbitmq(
            cluster.stack,
            RABBITMQ_VERSION,
            cluster.folder,
            cluster.ports,
            len(cluster.nodes),
            plugins=["management", "prometheus", "consistent_hash_exchange"],
            more_settings=settings,
            cache=cluster.options.cache,
        )

    def start_alone(self, settings: dict[str, str] | None = None) -> None:
        """For the jobs that start their own node."""
        if self.is_leveret:
            self.cluster.start_lone_leveret(settings)
        else:
            self.start_rabbitmq(settings)

    @contextlib.contextmanager
    def cleared(self) -> Iterator["Stage"]:
        """RabbitMQ is slow to start, so its jobs share a cluster, and each gets a new vhost."""
        self.manage("vhosts/%2F", "DELETE")
        self.manage("vhosts/%2F", "PUT", {"default_queue_type": "quorum"})
        with contextlib.ExitStack() as stack:
            yield replace(self, cluster=replace(self.cluster, stack=stack), timings={})


@contextlib.contextmanager
def leveret(options: rig.Options) -> Iterator[Stage]:
    with rig.leveret(options) as cluster:
        cluster.mirror()
        yield Stage(cluster, is_leveret=True, bystander=Bystander(cluster))


@contextlib.contextmanager
def empty(options: rig.Options, *, is_leveret: bool, nodes: int = 1) -> Iterator[Stage]:
    with rig.empty_cluster(options, nodes) as cluster:
        yield Stage(cluster, is_leveret)


@contextlib.contextmanager
def rabbitmq(options: rig.Options) -> Iterator[Stage]:
    with empty(options, is_leveret=False, nodes=3) as stage:
        stage.start_rabbitmq()
        yield stage

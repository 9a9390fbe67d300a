"""What the benchmark scripts share: their options, a folder for each run, and the nodes that run in it."""

import argparse
import contextlib
import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import brokers

Options = argparse.Namespace
MIB = 1 << 20
RABBITMQ_VERSION = "4.2"
PATIENCE_SECONDS = 60


class RunError(Exception):
    """A run that gave no figure, or whose figure would not mean what it says."""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--leveret", type=Path, help="the binary to use (default: build one)")
    parser.add_argument("--cache", type=Path, default=brokers.CACHE, help="holds what is installed, and the data")
    parser.add_argument("--first-port", type=int, default=16100, help="31 ports are used from this one up")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every result here")
    parser.add_argument("--markdown", action="store_true", help="print the table as Markdown")


def choose(parser: argparse.ArgumentParser, asked: Iterable[str], groups: dict[str, list[str]]) -> list[str]:
    """Expands the names of groups. The group `all` has every valid name."""
    names = list(dict.fromkeys(name for word in asked for name in groups.get(word, [word])))
    if unknown := set(names) - set(groups["all"]):
        parser.error(f"unknown names: {' '.join(sorted(unknown))}")
    return names


def prepare(options: Options) -> None:
    options.cache, options.ports = options.cache.resolve(), brokers.Ports(options.first_port)
    options.cache.mkdir(parents=True, exist_ok=True)
    options.leveret = options.leveret.resolve() if options.leveret else brokers.build_leveret()
    # For ten thousand connections, and for RabbitMQ, which needs several descriptors for each queue.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def save(options: Options, results: Any, default: Callable[[Any], Any] | None = None) -> None:
    if options.json:
        options.json.write_text(json.dumps(results, indent=2, default=default) + "\n")


def run(main: Callable[[], int]) -> NoReturn:
    """Turns signals into exceptions, so that the nodes are stopped and their data is deleted."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)


def wait_for(what: str, condition: Callable[[], object], pause: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise RunError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(pause)


def process_status(pid: int, field: str) -> int:
    """A size from Linux's account of a process, in bytes."""
    lines = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    if field not in lines:
        raise RunError(f"process {pid} has stopped")
    return int(lines[field].split()[0]) * 1024


def name_of(node: int) -> str:
    return f"n{node + 1}"


@dataclass
class Cluster:
    """Nodes are numbered from 0. All that is started on `stack` ends with the run."""

    options: Options
    stack: contextlib.ExitStack
    folder: Path
    nodes: range

    @property
    def ports(self) -> brokers.Ports:
        ports: brokers.Ports = self.options.ports
        return ports

    def start_leveret(self) -> None:
        brokers.start_leveret(self.stack, self.options.leveret, self.folder, self.ports, len(self.nodes))

    def start_lone_leveret(self, settings: dict[str, str] | None = None) -> None:
        """One node, without `leveret local` around it. It is killed when the run ends."""
        ports, folder = self.ports, self.folder
        brokers.write_settings(folder / "n1.conf", settings or {})
        command = [self.options.leveret, "server", f"--data-dir={folder / 'n1'}", f"--config={folder / 'n1.conf'}"]
        command += [f"--amqp-listen={ports.amqp(0)}", f"--http-listen={ports.http(0)}"]
        command += [f"--cluster-listen={ports.cluster(0)}"]
        node = brokers.running(command, folder / "n1.log", lambda: brokers.is_ready(ports.http_url(0)), signal.SIGKILL)
        (folder / "n1.pid").write_text(str(self.stack.enter_context(node)))

    def pid(self, node: int) -> int:
        return int((self.folder / f"{name_of(node)}.pid").read_text())

    def perf(self, *arguments: str) -> Any:
        command = [self.options.leveret, "perf", "--json", *arguments]
        for node in self.nodes:
            command += ["--url", self.ports.amqp_url(node)]
            command += ["--pid", str(self.pid(node))] if sys.platform == "linux" else []
        finished = subprocess.run(command, stdout=subprocess.PIPE)
        if finished.returncode != 0:
            raise RunError("`leveret perf` failed")
        return json.loads(finished.stdout)

    def mirrored_perf(self, *arguments: str) -> Any:
        return self.perf(*arguments, "--management-url", self.ports.http_url(0))

    def mirror(self, prefix: str = "", on: Iterable[int] = ()) -> None:
        """Gives two copies to the queues whose names start with `prefix`, or one on each of the given nodes."""
        names = [name_of(node) for node in on]
        definition = {"ha-mode": "nodes" if names else "exactly", "ha-params": names or 2}
        policy = {"pattern": f"^{prefix}", "definition": definition, "priority": len(prefix)}
        brokers.manage(self.ports.http_url(0), f"policies/%2F/copies-{prefix}", "PUT", policy)

    def queue(self, name: str) -> Any:
        return brokers.manage(self.ports.http_url(0), f"queues/%2F/{name}")

    def queues(self, through: int) -> Any:
        return brokers.manage(self.ports.http_url(through), "queues")

    def await_mirror(self, queue: str) -> str:
        wait_for(f"a mirror of {queue}", lambda: self.queue(queue).get("synchronised_slave_nodes"))
        return str(self.queue(queue)["synchronised_slave_nodes"][0])

    def memory(self) -> list[int]:
        """Each node's anonymous memory, which leaves out the page cache and the binary."""
        return [process_status(self.pid(node), "RssAnon") for node in self.nodes]

    def cpu_seconds(self) -> list[float]:
        fields = [Path(f"/proc/{self.pid(node)}/stat").read_text().rpartition(")")[2].split() for node in self.nodes]
        return [(int(field[11]) + int(field[12])) / os.sysconf("SC_CLK_TCK") for field in fields]

    def disk_bytes(self) -> int:
        """The space that the largest data folder takes."""
        sizes = [0 for _ in self.nodes]
        for node in self.nodes:
            for path in (self.folder / name_of(node)).rglob("*"):
                with contextlib.suppress(FileNotFoundError):
                    sizes[node] += path.stat().st_blocks * 512
        return max(sizes)

    def fork(self, work: Callable[[], object]) -> multiprocessing.process.BaseProcess:
        """Does the work in a process of its own, which this one's threads cannot delay. It ends with the run."""
        process = multiprocessing.get_context("fork").Process(target=work)
        process.start()
        self.stack.callback(process.join)
        self.stack.callback(process.kill)
        return process

    def watch_disk(self) -> Callable[[], float]:
        """Gives a way to ask for the longest sync, in ms, of a process that writes one byte every 10 ms from now on."""
        longest = multiprocessing.Value("d", 0.0, lock=False)

        def watch() -> None:
            with (self.folder / "probe").open("wb", buffering=0) as file:
                while True:
                    start = time.monotonic()
                    os.pwrite(file.fileno(), b"x", 0)
                    os.fdatasync(file.fileno())
                    longest.value = max(longest.value, (time.monotonic() - start) * 1000)
                    time.sleep(0.01)

        self.fork(watch)
        return lambda: float(longest.value)

    def kill(self, node: int) -> None:
        os.kill(self.pid(node), signal.SIGKILL)

    @contextlib.contextmanager
    def frozen(self, node: int) -> Iterator[None]:
        pid = self.pid(node)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def empty_cluster(options: Options, nodes: int) -> Iterator[Cluster]:
    """A new folder for each run, so that none inherits another's memory or files. Nothing runs in it yet."""
    if taken := options.ports.taken():
        sys.exit(f"cannot use port {taken[0]}; choose another --first-port")
    with tempfile.TemporaryDirectory(prefix="run-", dir=options.cache) as folder, contextlib.ExitStack() as stack:
        yield Cluster(options, stack, Path(folder), range(nodes))


@contextlib.contextmanager
def leveret(options: Options, nodes: int = 3) -> Iterator[Cluster]:
    with empty_cluster(options, nodes) as cluster:
        cluster.start_leveret()
        yield cluster

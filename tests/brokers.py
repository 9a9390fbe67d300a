"""Starts Leveret and RabbitMQ on loopback, for the benchmarks and the client tests."""

import base64
import contextlib
import json
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "leveret-bench"
# Ignores any proxy that the environment names.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Ports:
    """31 ports in a row. Each kind of listener has one for each node."""

    first: int

    @classmethod
    def free(cls) -> "Ports":
        # Below the ports of outgoing connections, one of which could take a killed node's port.
        for first in random.sample(range(17000, 20000, 40), 50):
            if not cls(first).taken():
                return cls(first)
        sys.exit("found no free ports between 17000 and 20000")

    def taken(self) -> list[int]:
        return [port for port in range(self.first, self.epmd + 1) if not can_listen(port)]

    def amqp(self, node: int) -> int:
        return self.first + node

    def http(self, node: int) -> int:
        return self.first + 10 + node

    def metrics(self, node: int) -> int:
        return self.first + 15 + node

    def cluster(self, node: int) -> int:
        return self.first + 20 + node

    @property
    def epmd(self) -> int:
        return self.first + 30

    def amqp_url(self, node: int) -> str:
        return f"amqp://127.0.0.1:{self.amqp(node)}"

    def http_url(self, node: int) -> str:
        return f"http://127.0.0.1:{self.http(node)}"


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def can_listen(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
        return True


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_ready(http_url: str) -> bool:
    try:
        HTTP.open(f"{http_url}/api/health/checks/ready-to-serve-clients", timeout=5).close()
    except OSError:
        return False
    return True


def fetch(url: str, verb: str = "GET", body: Any = None) -> bytes:
    """As guest."""
    headers = {"authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}
    headers["content-type"] = "application/json"
    data = None if body is None else json.dumps(body).encode()
    with HTTP.open(urllib.request.Request(url, data, headers, method=verb), timeout=120) as answer:
        return bytes(answer.read())


def manage(http_url: str, path: str, verb: str = "GET", body: Any = None) -> Any:
    """Calls the management API. The path is what follows /api/."""
    return json.loads(fetch(f"{http_url}/api/{path}", verb, body) or "null")


@contextlib.contextmanager
def running(
    command: Sequence[str | Path],
    log: Path,
    ready: Callable[[], bool],
    stop_signal: int,
    environment: dict[str, str] | None = None,
) -> Iterator[int]:
    """Runs a command in a process group of its own, from when `ready()` holds until the block ends. Gives its id."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 180
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-2000:]}")
            # Short, since start-up is timed through this.
            time.sleep(0.005)
        yield process.pid
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, stop_signal)
        process.wait()


def install_rabbitmq(version: str, cache: Path) -> Path:
    prefix = cache / f"rabbitmq-{version}"
    if not (prefix / "lib/rabbitmq/sbin/rabbitmq-server").exists():
        if not shutil.which("micromamba"):
            sys.exit("micromamba is needed to install RabbitMQ, and is not on the PATH")
        note(f"installing RabbitMQ {version} into {prefix}")
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(prefix), "--channel", "conda-forge"]
        subprocess.run([*create, f"rabbitmq-server={version}"], check=True, stdout=sys.stderr)
    return prefix


def write_settings(path: Path, settings: dict[str, str]) -> None:
    path.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))


def start_rabbitmq(
    stack: contextlib.ExitStack,
    version: str,
    folder: Path,
    ports: Ports,
    nodes: int,
    *,
    plugins: Sequence[str] = (),
    more_settings: dict[str, str] | None = None,
    cache: Path = CACHE,
) -> dict[str, str]:
    """The nodes are n1, n2 and so on, with process ids in `folder`, as in n1.pid. Gives their tools' environment."""
    prefix, names = install_rabbitmq(version, cache), [f"n{index + 1}" for index in range(nodes)]
    shared = {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        # Makes the start script become the node, so that waiting for it waits for the node.
        "RUNNING_UNDER_SYSTEMD": "1",
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(ports.epmd),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
    }
    (folder / "plugins").write_text(f"[{','.join(f'rabbitmq_{plugin}' for plugin in plugins)}].\n")
    (folder / ".erlang.cookie").touch(0o600)
    (folder / ".erlang.cookie").write_text(secrets.token_hex(16))
    # Left to itself, Erlang starts a port mapper that outlives the nodes.
    stack.enter_context(running(["epmd"], folder / "epmd.log", partial(accepts, ports.epmd), signal.SIGKILL, shared))

    for index, name in enumerate(names):
        config = folder / f"{name}.conf"
        settings = {"listeners.tcp.default": f"127.0.0.1:{ports.amqp(index)}"}
        if "prometheus" in plugins:
            settings |= {"prometheus.tcp.ip": "127.0.0.1", "prometheus.tcp.port": str(ports.metrics(index))}
        if "management" in plugins:
            settings |= {"management.tcp.ip": "127.0.0.1", "management.tcp.port": str(ports.http(index))}
        if index > 0:
            settings["cluster_formation.peer_discovery_backend"] = "classic_config"
            for number, peer in enumerate(names[: index + 1], 1):
                settings[f"cluster_formation.classic_config.nodes.{number}"] = f"{peer}@localhost"
        write_settings(config, settings | (more_settings or {}))
        own = {
            "NODENAME": f"{name}@localhost",
            "DIST_PORT": ports.cluster(index),
            "CONFIG_FILE": config,
            "MNESIA_BASE": folder / name,
            "LOG_BASE": folder / name,
            "PID_FILE": folder / f"{name}.pid",
        }
        environment = shared | {f"RABBITMQ_{key}": str(value) for key, value in own.items()}
        # The AMQP listener is the last to open.
        server, ready = [prefix / "lib/rabbitmq/sbin/rabbitmq-server"], partial(accepts, ports.amqp(index))
        stack.enter_context(running(server, folder / f"{name}.log", ready, signal.SIGKILL, environment))

    # Nodes that failed to join would quietly give quorum queues of one member.
    for name in names[1:]:
        logs = "".join(log.read_text(errors="replace") for log in (folder / names[0]).glob("*.log"))
        if f"node {name}@localhost up" not in logs:
            sys.exit(f"RabbitMQ's node {name} did not join the cluster")
    return shared


def build_leveret() -> Path:
    subprocess.run(["cargo", "build", "--release"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/leveret"


def start_leveret(stack: contextlib.ExitStack, binary: Path, folder: Path, ports: Ports, nodes: int) -> None:
    """The nodes are n1, n2 and so on. Each has its process id and its log in `folder`, as in n1.pid and n1.log."""
    command = [str(binary), "local", f"--nodes={nodes}", f"--data-dir={folder}", f"--amqp-port={ports.amqp(0)}"]
    command += [f"--http-port={ports.http(0)}", f"--cluster-port={ports.cluster(0)}"]

    def ready() -> bool:
        return all(is_ready(ports.http_url(node)) for node in range(nodes))

    folder.mkdir(exist_ok=True)
    stack.enter_context(running(command, folder / "local.log", ready, signal.SIGTERM))

"""A bridge with a name server, and the namespaces and root folders of the hosts on it."""

import itertools
import signal
import subprocess
import threading
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from steps import expect, run

GATEWAY = "10.77.0.1"
# Ignores any proxy that the environment names.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url: str) -> str:
    with HTTP.open(url, timeout=5) as answer:
        return str(answer.read().decode())


@dataclass
class Link:
    name: str
    address: str

    @property
    def namespace(self) -> str:
        return f"/run/netns/{self.name}"


class Site:
    def __init__(self, system: Path, folder: Path) -> None:
        expect(len(run("ip", "-oneline", "address").splitlines()) == 0, "this needs a network namespace of its own")
        self.system, self.folder = system, folder
        self.numbers, self.lock = itertools.count(2), threading.Lock()
        self.records: dict[str, str] = {}
        folder.mkdir()
        run("mount", "--types", "tmpfs", "tmpfs", "/run")
        run("ip", "link", "set", "lo", "up")
        # Without an address of its own, a bridge borrows that of a port, which changes as hosts come and go.
        run("ip", "link", "add", "site", "up", "address", "02:00:00:00:00:01", "type", "bridge")
        run("ip", "address", "add", f"{GATEWAY}/24", "dev", "site")
        root, _ = self.overlay()
        self.hosts = root / "hosts"
        self.hosts.touch()
        options = ["--no-daemon", "--no-resolv", "--no-hosts", "--addn-hosts=/hosts", "--local=/#/", "--log-facility=-"]
        self.names = subprocess.Popen(["chroot", root, "dnsmasq", *options], stderr=subprocess.PIPE, text=True)
        self.await_names()

    def await_names(self) -> None:
        expect(any("read /hosts" in line for line in self.names.stderr or []), "the name server has ended")

    def overlay(self, layers: Sequence[Path] = ()) -> tuple[Path, Path]:
        """A new root folder of the layers on top of Debian, and the layer that takes its changes."""
        root, upper, work = (self.folder / f"{name}-{next(self.numbers)}" for name in ("root", "upper", "work"))
        for folder in root, upper, work:
            folder.mkdir()
        options = f"lowerdir={':'.join(map(str, [*layers, self.system]))},upperdir={upper},workdir={work}"
        run("mount", "--types", "overlay", "--options", options, "overlay", root)
        (root / "etc/resolv.conf").write_text(f"nameserver {GATEWAY}\n")
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        return root, upper

    def plug(self) -> Link:
        """No address is given twice."""
        number = next(self.numbers)
        link = Link(f"host{number}", f"10.77.0.{number}")
        run("ip", "netns", "add", link.name)
        run("ip", "link", "add", link.name, "up", "master", "site", "type", "veth", "peer", "eth0", "netns", link.name)
        inside = f"link set lo up\naddress add {link.address}/24 dev eth0\nlink set eth0 up\n"
        run("ip", "-netns", link.name, "-batch", "-", given=inside)
        return link

    def unplug(self, link: Link) -> None:
        run("ip", "link", "delete", link.name)

    def publish(self, name: str, address: str | None) -> None:
        with self.lock:
            self.records.pop(name, None)
            self.records |= {name: address} if address else {}
            self.hosts.write_text("".join(f"{address} {name}\n" for name, address in self.records.items()))
            self.names.send_signal(signal.SIGHUP)
            self.await_names()

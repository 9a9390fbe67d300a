"""Enough of a container engine to run the Dockerfile's last stage: a root folder, a user, a host name and a network."""

import json
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from network import Site
from steps import DEPLOY, expect, run

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Image:
    user: str = "0:0"
    layers: list[Path] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=lambda: {"PATH": PATH})
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    health_check: list[str] = field(default_factory=list)


def build(site: Site, binary: Path) -> Image:
    """The binary stands in for what the build stage makes."""
    root, layer = site.overlay()
    image = Image(layers=[layer])
    stage = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2]
    for line in stage.splitlines()[1:]:
        match line.split(maxsplit=1):
            case ["COPY", words] if words.startswith("--from=build "):
                shutil.copy(binary, root / words.split()[-1].lstrip("/"))
            case ["RUN", script]:
                run("chroot", root, "sh", "-c", script, environment=image.variables)
            case ["ENV", pairs]:
                image.variables.update(pair.partition("=")[::2] for pair in shlex.split(pairs))
            case ["USER", user]:
                image.user = user
            case ["HEALTHCHECK", words]:
                image.health_check = json.loads(words.partition(" CMD ")[2])
            case ["ENTRYPOINT", words]:
                image.entrypoint = json.loads(words)
            case ["CMD", words]:
                image.command = json.loads(words)
            case words:
                expect(not words or words[0] in ("#", "VOLUME", "EXPOSE"), f"cannot carry out: {line}")
    run("umount", root)
    return image


@dataclass
class Mount:
    source: Path
    target: str
    read_only: bool = False


@dataclass
class Container:
    """Each start gives it a new root folder and a new address."""

    site: Site
    image: Image
    host_name: str
    dns_name: str
    user: str
    variables: dict[str, str]
    mounts: list[Mount]
    read_only: bool
    command: list[str] | None = None
    resolver_options: str = ""

    def start(self, *, published: bool = True) -> None:
        self.link = self.site.plug()
        root, _ = self.site.overlay(self.image.layers)
        with (root / "etc/resolv.conf").open("a") as resolver:
            resolver.write(self.resolver_options)
        for mount in [Mount(Path("/proc"), "/proc"), Mount(Path("/dev/null"), "/dev/null"), *self.mounts]:
            target = root / mount.target.lstrip("/")
            (target if mount.source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
            target.touch()
            run("mount", "--bind", "--read-only" if mount.read_only else "--rw", mount.source, target)
        if self.read_only:
            run("mount", "--options", "remount,bind,ro", root)
        host = Path(f"/run/{self.link.name}")
        host.touch()
        run("unshare", f"--uts={host}", "hostname", self.host_name)
        user, group = self.user.split(":")
        self.entry = ["nsenter", f"--net={self.link.namespace}", f"--uts={host}", f"--root={root}", f"--wd={root}"]
        self.entry += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--no-new-privs"]
        self.environment = self.image.variables | self.variables
        if published:
            self.site.publish(self.dns_name, self.link.address)
        command = [*self.entry, *self.image.entrypoint, *(self.command or self.image.command)]
        with (self.site.folder / f"{self.host_name}.log").open("a") as log:
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)

    def execute(self, *command: str) -> str:
        return run(*self.entry, *command, environment=self.environment)

    def ctl(self, *words: str) -> str:
        return self.execute("leveret", "ctl", *words)

    def stop(self, grace_seconds: float) -> None:
        self.process.terminate()
        code = self.process.wait(grace_seconds)
        expect(code == 0, f"{self.host_name} ended with {code} on SIGTERM")
        self.site.unplug(self.link)
        self.site.publish(self.dns_name, None)

    def kill(self) -> None:
        """The network goes first, so that nobody is told."""
        self.site.unplug(self.link)
        self.process.kill()
        self.process.wait()
        self.site.publish(self.dns_name, None)

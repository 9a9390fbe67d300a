"""A Debian machine with systemd, under systemd-nspawn."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from containers import PATH
from network import Site
from steps import run, until

DOMAIN = "example.com"
USER = "ops"
CGROUPS = Path("/run/cgroups")
# nspawn wants a control group to itself, which it sees as the root of a unified tree.
BOOT = """
echo $$ > "$0/cgroup.procs"
exec unshare --cgroup --pid --fork --kill-child --mount-proc sh -ec '
  mount --types tmpfs tmpfs /sys/fs/cgroup
  mount --types cgroup2 cgroup2 /sys/fs/cgroup
  exec systemd-nspawn "$@"' - "$@"
"""


def child_of(process: int) -> int:
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    if not children:
        raise ProcessLookupError(process)
    return int(children[0])


class Machine:
    def __init__(self, name: str, address: str, process: int) -> None:
        self.name, self.address, self.process = name, address, process

    def entry(self) -> list[str]:
        return ["nsenter", "--all", f"--target={child_of(child_of(self.process))}"]

    def command(self, script: str) -> list[str]:
        """Runs as a user who may use sudo."""
        user = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--init-groups", "--reset-env"]
        return [*self.entry(), *user, "bash", "-e", "-o", "pipefail", "-c", f"cd\n{script}"]

    def shell(self, script: str, given: str = "") -> str:
        return run(*self.command(script), given=given).strip()

    def ctl(self, *words: str) -> str:
        return run(*self.entry(), "/usr/lib/leveret/bin/rabbitmqctl", *words)


@contextlib.contextmanager
def boot(site: Site, name: str, home: Path) -> Iterator[Machine]:
    """All machines share the user's home, which stands in for copying files between them."""
    link, (root, _) = site.plug(), site.overlay()
    site.publish(f"{name}.{DOMAIN}", link.address)
    (root / "etc/hostname").write_text(f"{name}\n")
    (root / "etc/hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}.{DOMAIN} {name}\n")
    (root / f"etc/sudoers.d/{USER}").write_text(f"{USER} ALL=(ALL) NOPASSWD: ALL\n")
    prepare = f"useradd --uid 1000 {USER}; rm -r /etc/systemd/system/*.wants"
    run("chroot", root, "sh", "-ec", prepare, environment={"PATH": PATH})
    run("chown", "--recursive", "1000:1000", home)

    if not CGROUPS.exists():
        CGROUPS.mkdir()
        run("unshare", "--cgroup", "mount", "--types", "cgroup2", "cgroup2", CGROUPS)
    group = Path(tempfile.mkdtemp(prefix="leveret-", dir=CGROUPS))
    options = ["--boot", "--register=no", "--keep-unit", "--console=pipe", "--resolv-conf=off", "--link-journal=no"]
    options += [f"--directory={root}", f"--machine={name}", f"--network-namespace-path={link.namespace}"]
    with (site.folder / f"{name}.log").open("a") as log:
        command = ["sh", "-ec", BOOT, str(group), *options, f"--bind={home}:/home/{USER}"]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        machine = Machine(name, link.address, process.pid)
        try:
            until(f"{name} has booted", lambda: machine.shell("sudo systemctl is-active multi-user.target"))
            yield machine
        finally:
            with contextlib.suppress(OSError):
                subprocess.run(
                    [*machine.entry(), "journalctl", "--unit=leveret", "--no-pager"], stdout=log, check=False
                )
            process.kill()
            until("its control group is empty", lambda: "populated 0" in (group / "cgroup.events").read_text())
            run("find", group, "-type", "d", "-delete")

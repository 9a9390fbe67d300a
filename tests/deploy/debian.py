"""Builds the package, and follows the guide's commands on three machines with systemd."""

import contextlib
import json
import os
import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from client import KEPT, LIVE, Client, await_mirrors, queues
from machines import Machine, boot
from network import Site
from steps import DEPLOY, expect, guide, note, run, until

MAKE_SECRET, INSTALL, FIRST_STEPS = guide("Install")
[UPGRADE] = guide("Upgrade")
EXPORT, IMPORT = guide("Definitions")
STOP, PACK, UNPACK = guide("Every node")
BACK_UP_ONE, GO_ON_ALONE = guide("One node")
CTL = FIRST_STEPS.splitlines()[0] + "\n"
START = "sudo systemctl start leveret"
WIPE = "sudo find /var/lib/leveret -mindepth 1 -delete"
PASSWORD = secrets.token_urlsafe(18)


def on_each(machines: list[Machine], script: str) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda machine: machine.shell(CTL + script), machines))


def unit(machine: Machine, name: str) -> str:
    return machine.shell(f"sudo systemctl show leveret --value --property {name}")


def check_installed(machine: Machine) -> None:
    states = unit(machine, "ActiveState"), unit(machine, "UnitFileState")
    expect(states == ("inactive", "disabled"), f"after the install, the unit is {states}")
    commands = re.findall(r"^(?:/usr)?/s?bin/(.+)", machine.shell("dpkg --listfiles leveret"), flags=re.MULTILINE)
    expect(commands == ["leveret"], f"these could clash with RabbitMQ's: {commands}")
    machine.shell("zgrep --quiet '^.TH' /usr/share/man/man1/leveret.1.gz")
    complete = "COMP_WORDS=(leveret ctl add_vh); COMP_CWORD=2; _leveret leveret add_vh ctl; echo ${COMPREPLY[*]}"
    offered = machine.shell(f"source /usr/share/bash-completion/completions/leveret; {complete}")
    expect(offered == "add_vhost", f"bash completes add_vh to '{offered}'")
    complaints = machine.shell("sudo systemd-analyze verify --man=no leveret.service 2>&1")
    expect(not complaints, complaints)
    note(machine.shell("sudo systemd-analyze security --offline=yes --threshold=15 leveret.service").splitlines()[-1])

    # Every example in the settings is valid, given the files and the password that it asks for.
    examples = re.sub(r"^# (?=[\w.]+ = )", "", (DEPLOY / "leveret.conf").read_text(), flags=re.MULTILINE)
    examples = examples.replace("/etc/leveret/", "").replace("''", PASSWORD)
    machine.shell("openssl req -x509 -newkey ed25519 -noenc -subj /CN=n1 -keyout server.key -out server.pem")
    machine.shell("cat > examples.conf; leveret server --check --config examples.conf", given=examples)

    settings = machine.shell("stat --format '%a %U %G' /etc/leveret/leveret.conf")
    expect(settings == "640 root leveret", f"the settings, which may hold a password, are {settings}")

    machine.shell(f"{CTL}{START}; ctl await_startup")
    status = machine.shell(f"cat /proc/{unit(machine, 'MainPID')}/status")
    for line in "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2":
        expect(line in status, f"the node is not confined by {line}")
    machine.shell(STOP + WIPE)
    note("the package is installed, and a confined node starts with its settings")


def try_commands(machine: Machine) -> None:
    page = machine.shell("""
        leveret local > local.log 2>&1 &
        trap 'kill $!; wait' EXIT
        leveret ctl await_online_nodes 3 --quiet
        curl --silent --show-error --fail --location http://127.0.0.1:15672/
    """)
    expect("<html" in page.lower(), f"the page at / is: {page[:200]}")
    machine.shell("leveret chaos")
    note("leveret local, its web page and leveret chaos work")


def ride(machines: list[Machine], client: Client) -> None:
    first = machines[0]
    client.start()
    await_mirrors(first.ctl)
    victim = next(machine for machine in machines if machine.name == queues(first.ctl)[KEPT]["leader"])
    victim.shell("sudo systemctl kill --signal KILL leveret")
    client.await_flow(f"the kill of {victim.name}")
    victim.ctl("await_startup")
    expect(unit(victim, "NRestarts") == "1", "systemd has not restarted the node once")

    for machine in machines:
        before, (install, _, restart) = unit(machine, "MainPID"), UPGRADE.partition("\n")
        machine.shell(install)
        expect(unit(machine, "MainPID") == before, "the upgrade has restarted or stopped the node")
        machine.shell(CTL + restart)
    client.await_flow("an upgrade of each node")


def try_backups(machines: list[Machine], client: Client) -> None:
    first, others = machines[0], machines[1:]

    def definitions() -> object:
        found = json.loads(first.ctl("export_definitions", "-"))
        users = [user for user in found["users"] if user["name"] != "guest"]
        return users, [found[kind] for kind in ("vhosts", "policies", "queues", "bindings")]

    def start_all() -> None:
        on_each(machines, f"{START}; ctl await_online_nodes 3; ctl await_startup")

    first.ctl("set_policy", "ha", ".*", '{"ha-mode":"all"}')
    first.ctl("sync_queue", KEPT)
    first.ctl("sync_queue", LIVE)
    defined, before_backup = definitions(), client.confirmed
    first.shell(f"{CTL}{EXPORT}{BACK_UP_ONE}mv n1.tar.gz one.tar.gz; ctl await_startup")
    client.await_flow("the backup of one node")
    client.stop()
    on_each(machines, STOP)
    on_each(machines, PACK + WIPE)

    start_all()
    expect(not queues(first.ctl), "the wiped cluster has queues")
    first.shell(CTL + IMPORT)
    expect(definitions() == defined, "the imported definitions differ")
    note("the definitions are restored")

    on_each(machines, STOP)
    on_each(machines, UNPACK)
    start_all()
    expect(definitions() == defined, "the restored definitions differ")
    client.expect_backlog(client.confirmed)
    note("every node is restored")

    on_each(machines, STOP + WIPE)
    first.shell(f"{CTL}mv one.tar.gz n1.tar.gz\n{UNPACK}{START}")
    until("the restored node answers", lambda: first.ctl("ping"))
    first.shell(CTL + GO_ON_ALONE)
    on_each(others, f"{START}; ctl await_online_nodes 3")
    await_mirrors(first.ctl)
    expect(definitions() == defined, "the definitions of the one node differ")
    client.expect_backlog(before_backup)
    note("the cluster is restored from one node")


def try_out(site: Site, binary: Path) -> None:
    home = site.folder / "home"
    # Compressing takes longer than all else.
    run(DEPLOY / "debian/build", binary, home, environment=os.environ | {"DPKG_DEB_COMPRESSOR_TYPE": "none"})
    note("the package is built")
    with contextlib.ExitStack() as stack:
        machines = [stack.enter_context(boot(site, name, home)) for name in ("n1", "n2", "n3")]
        first, (install, _, configure) = machines[0], INSTALL.partition("\n")
        first.shell(MAKE_SECRET)
        on_each(machines, install)
        check_installed(first)
        on_each(machines, configure)
        first.shell(FIRST_STEPS, given=f"{PASSWORD}\n")
        client = Client(lambda: [machine.address for machine in machines], PASSWORD)
        ride(machines, client)
        try_backups(machines, client)

        first.shell("sudo apt purge --yes leveret")
        expect(unit(first, "MainPID") == "0", "the node outlives its package")
        first.shell("sudo test -d /var/lib/leveret/journal")
        note("a purge stops the node and leaves its data")
        on_each(machines[1:], STOP)
        try_commands(machines[1])

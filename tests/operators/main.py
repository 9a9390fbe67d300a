"""Runs operators' tools against three nodes. See `run`."""

import base64
import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import brokers
import pika

HERE = Path(__file__).parent
TOOLS = ["rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-plugins", "rabbitmq-queues", "rabbitmq-upgrade"]
SECTIONS = ["users", "vhosts", "permissions", "topic_permissions", "parameters", "global_parameters"]
SECTIONS += ["policies", "queues", "exchanges", "bindings"]


def expect(holds: object, failure: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {failure}")


def output(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    expect(done.returncode == 0, f"{shlex.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def api(url: str, path: str, body: object = None) -> Any:
    headers = {
        "authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}",
        "content-type": "application/json",
    }
    data = None if body is None else json.dumps(body).encode()
    with brokers.HTTP.open(urllib.request.Request(f"{url}/api/{path}", data, headers), timeout=60) as response:
        return json.loads(response.read() or "null")


def play(ports: brokers.Ports, *options: str) -> int:
    """Returns how many tasks have changed something."""
    variables = json.dumps({"http_port": str(ports.http(1)), "ansible_python_interpreter": sys.executable})
    log = output("ansible-playbook", HERE / "playbook.yml", "--extra-vars", variables, *options)
    return int(re.findall(r"changed=(\d+)", log)[-1])


def set_up_with_ansible(ports: brokers.Ports) -> None:
    changed = play(ports)
    queue = json.loads(output("rabbitmqctl", "explain_queue", "-p", "/shop", "orders", "--formatter", "json"))
    expect(len(queue["synchronised_slave_nodes"]) == 1, f"the policy has made no mirror: {queue}")
    expect(queue["effective_policy_definition"]["max-length"] == 1000, f"the operator policy is lost: {queue}")
    expect(play(ports) == 0, "the playbook's second run has changed something")
    expect(play(ports, "--tags", "upgrade") == 1, "the upgrade's steps have not run")
    brokers.note(f"Ansible: {changed} tasks made changes, and none did again")


def drive_rabbitmqadmin(ports: brokers.Ports) -> None:
    connection = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", ports.amqp(1), heartbeat=0))
    channel = connection.channel()
    channel.queue_declare("watched", exclusive=True)
    channel.basic_consume("watched", print, consumer_tag="watcher")
    lines = (HERE / "rabbitmqadmin.txt").read_text().splitlines()[1:]
    for line in lines:
        command, sign, text = [*re.split(" (=>|=!>) ", line), "=>", ""][:3]
        address = ["--host", "127.0.0.1", "--port", str(ports.http(0)), "--non-interactive"]
        printed = output(os.environ["RABBITMQADMIN"], *address, *shlex.split(command))
        expect((text in printed) == (sign == "=>"), f"{line}\n{printed}")
    brokers.note(f"rabbitmqadmin: {len(lines)} commands")


def items(document: Any, section: str) -> list[str]:
    kept = [item for item in document[section] if item.get("name") != "internal_cluster_id"]
    # RabbitMQ writes its defaults into what it imports.
    for arguments in (item["arguments"] for item in kept if section == "queues"):
        arguments.setdefault("x-queue-type", "classic")
    for metadata in (item["metadata"] for item in kept if section == "vhosts"):
        metadata.setdefault("default_queue_type", "undefined")
    return sorted(json.dumps(item, sort_keys=True) for item in kept)


def move_to_rabbitmq_and_back(ports: brokers.Ports, folder: Path) -> None:
    # An import grants its user all rights in new vhosts.
    output("rabbitmqctl", "set_permissions_globally", "guest", ".*", ".*", ".*")
    ours, peer = json.loads(output("rabbitmqctl", "export_definitions", "-")), brokers.Ports.free()
    with contextlib.ExitStack() as stack:
        folder.mkdir()
        brokers.start_rabbitmq(stack, "3.13", folder, peer, 1, plugins=["management"])
        api(peer.http_url(0), "definitions", ours)
        theirs = api(peer.http_url(0), "definitions")
    report = api(ports.http_url(2), "definitions", theirs)
    expect(report is None, f"RabbitMQ's export does not import cleanly: {report}")
    for section in SECTIONS:
        sent, kept = items(ours, section), items(theirs, section)
        expect(sent and sent == kept, f"RabbitMQ has other {section}:\n{sent}\n{kept}")
    brokers.note(f"RabbitMQ 3.13: imports our export, and exports the same {len(SECTIONS)} sections")


def main() -> None:
    binary = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else brokers.build_leveret()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), contextlib.ExitStack() as stack:
        folder, ports = Path(scratch), brokers.Ports.free()
        for tool in TOOLS:
            (folder / tool).symlink_to(binary)
        os.environ |= {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "LEVERET_DATA_DIR": str(folder / "data")}
        os.environ |= {"ANSIBLE_HOME": str(folder / "ansible"), "LC_ALL": "C.UTF-8", "no_proxy": "127.0.0.1"}
        brokers.start_leveret(stack, binary, folder / "data", ports, 3)
        set_up_with_ansible(ports)
        drive_rabbitmqadmin(ports)
        move_to_rabbitmq_and_back(ports, folder / "rabbitmq")
        play(ports, "--tags", "teardown")
        expect("/shop" not in output("rabbitmqctl", "list_vhosts"), "the teardown has left its vhost")


if __name__ == "__main__":
    main()

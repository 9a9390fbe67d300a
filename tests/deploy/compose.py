"""Runs the services of compose.yaml, as `docker compose config` reads them."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import monitoring
from client import KEPT, POLICY, Client, await_mirrors, queues
from containers import Container, Image, Mount, build
from network import GATEWAY, Site, fetch
from steps import DEPLOY, expect, guide, note, run, until

NOBODY = "65534:65534"
# Debian's programs stand in for these images.
STOCK = {"haproxy": Image(NOBODY), "prom/prometheus": Image(NOBODY, entrypoint=["prometheus"])}


def read_services(site: Site) -> Any:
    run("env", "--chdir", site.folder, "bash", "-ec", guide("Three nodes behind HAProxy")[0])
    files: list[str | Path] = ["--file", DEPLOY / "compose/compose.yaml", "--env-file", site.folder / ".env"]
    return json.loads(run("docker-compose", *files, "--profile=*", "config", "--format=json"))["services"]


def create(site: Site, built: Image, name: str, service: Any) -> Container:
    if "build" in service:
        dockerfile = Path(service["build"]["context"], service["build"]["dockerfile"])
        expect(dockerfile == DEPLOY / "Dockerfile", f"{name} is built from {dockerfile}")
    image = built if "build" in service else STOCK[service["image"].partition(":")[0]]
    mounts = []
    for volume in service["volumes"]:
        source = site.folder / volume["source"]
        # A new volume starts as a copy of the image's folder.
        if volume["type"] == "volume" and image is built:
            run("cp", "--archive", f"{built.layers[0]}{volume['target']}", source)
        elif volume["type"] == "volume":
            source.mkdir()
            run("chown", image.user, source)
        mounts.append(Mount(source, volume["target"], volume.get("read_only", False)))
    host_name, variables = service.get("hostname", name), service.get("environment", {})
    return Container(
        site, image, host_name, name, image.user, variables, mounts, service["read_only"], service["command"]
    )


def await_health(node: Container) -> None:
    until(f"{node.host_name} is healthy", lambda: node.execute(*node.image.health_check) is not None)


def try_alone(site: Site, image: Image) -> None:
    node = Container(site, image, "alone", "alone", image.user, {}, [], read_only=False)
    node.start()
    await_health(node)
    expect(node.execute("id", "--user").strip() != "0", "the image runs as root")
    expect("guest" in node.execute("rabbitmqctl", "list_users"), "rabbitmqctl lists no user")
    node.ctl("stop_app")
    expect(
        node.execute("sh", "-c", '"$@" || echo failed', "-", *image.health_check), "a stopped node counts as healthy"
    )
    node.stop(10)
    note("the image runs with no settings")


def try_out(site: Site, binary: Path) -> None:
    image, services = build(site, binary), read_services(site)
    try_alone(site, image)
    containers = {name: create(site, image, name, service) for name, service in services.items()}
    nodes = {name: container for name, container in containers.items() if container.image is image}
    first, haproxy = nodes["n1"], containers["haproxy"]
    for container in containers.values():
        container.start()
    for node in nodes.values():
        await_health(node)
    first.ctl(*POLICY)
    client = Client(lambda: [haproxy.link.address], first.variables["LEVERET_DEFAULT_PASS"])
    client.start()
    await_mirrors(first.ctl)
    peers = set(first.ctl("list_connections", "--silent", "peer_host").split())
    expect(peers == {GATEWAY}, f"the nodes see the client at {peers}")
    ready = f"http://{haproxy.link.address}:15672/api/health/checks/ready-to-serve-clients"
    until("HAProxy leads to the HTTP API", partial(fetch, ready))
    prometheus = monitoring.Prometheus(containers["prometheus"].link.address)
    prometheus.await_calm(len(nodes))

    victim = nodes[queues(first.ctl)[KEPT]["leader"]]
    victim.kill()
    client.await_flow(f"the kill of {victim.host_name}")
    prometheus.await_alerts("LeveretNodeUnreachable", "LeveretMemberDown", "LeveretFailover")
    victim.start()
    await_health(victim)

    for name, node in nodes.items():
        node.ctl("await_online_quorum_plus_one")
        node.stop(int(services[name]["stop_grace_period"].removesuffix("s")))
        node.start()
        await_health(node)
        client.await_flow(f"{name} has moved to {node.link.address}")
    client.stop()
    client.expect_backlog(client.confirmed)
    monitoring.expect_served(fetch(f"http://{first.link.address}:15692/metrics"))
    prometheus.expect_dashboard_data()

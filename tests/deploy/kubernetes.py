"""Runs the StatefulSet's pods as a kubelet would, from what `kustomize build` prints."""

import re
import secrets
from pathlib import Path
from typing import Any

import yaml
from client import KEPT, POLICY, Client, await_mirrors, queues
from containers import Container, Image, Mount, build
from network import Site, fetch
from steps import DEPLOY, expect, note, run, until

NAMESPACE = "shop"
RESOLVER = f"search {NAMESPACE}.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n"
SECRETS = {"leveret": {"cluster-secret": secrets.token_urlsafe(36), "admin-password": secrets.token_urlsafe(18)}}


def read_variables(entries: Any, pod: str) -> dict[str, str]:
    variables: dict[str, str] = {}
    for entry in entries:
        match entry:
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                value = {"metadata.name": pod, "metadata.namespace": NAMESPACE}[path]
            case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                value = SECRETS[secret][key]
            case _:
                value = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], entry["value"])
        variables[entry["name"]] = value
    return variables


class Pod:
    def __init__(self, site: Site, image: Image, objects: Any, ordinal: int) -> None:
        stateful = objects["StatefulSet", "leveret"]
        self.name, self.spec = f"leveret-{ordinal}", stateful["template"]["spec"]
        [self.main] = self.spec["containers"]
        self.publish_early = objects["Service", stateful["serviceName"]].get("publishNotReadyAddresses", False)
        security, mounts = self.spec["securityContext"], []
        for mount in self.main["volumeMounts"]:
            # As a new volume arrives: root's, and opened to fsGroup.
            volume = site.folder / f"{mount['name']}-{self.name}"
            run(
                "install", "--directory", f"--group={security['fsGroup']}", "--mode=2775", volume, volume / "lost+found"
            )
            mounts.append(Mount(volume, mount["mountPath"]))
        self.container = Container(
            site,
            image,
            host_name=self.name,
            dns_name=f"{self.name}.{stateful['serviceName']}.{NAMESPACE}.svc.cluster.local",
            user=f"{security['runAsUser']}:{security['runAsGroup']}",
            variables=read_variables(self.main["env"], self.name),
            mounts=mounts,
            read_only=self.main["securityContext"]["readOnlyRootFilesystem"],
            command=self.main.get("args"),
            resolver_options=RESOLVER,
        )
        self.ctl = self.container.ctl

    def start(self) -> None:
        self.container.start(published=self.publish_early)
        probe = self.main["startupProbe"]["exec"]["command"]
        until(f"{self.name} passes its startup probe", lambda: self.container.execute(*probe) is not None)
        self.container.execute(*self.main["livenessProbe"]["exec"]["command"])

    def is_ready(self) -> bool:
        probe = self.main["readinessProbe"]["httpGet"]
        port = next(port["containerPort"] for port in self.main["ports"] if port["name"] == probe["port"])
        try:
            return self.container.process.poll() is None and bool(
                fetch(f"http://{self.container.link.address}:{port}{probe['path']}")
            )
        except OSError:
            return False

    def await_ready(self) -> None:
        until(f"{self.name} is ready", self.is_ready)
        self.container.site.publish(self.container.dns_name, self.container.link.address)

    def delete(self) -> None:
        self.container.execute(*self.main["lifecycle"]["preStop"]["exec"]["command"])
        until(f"{self.name} is out of service after its hook", lambda: not self.is_ready())
        leaders = [queue["leader"] for queue in queues(self.ctl).values()]
        expect(self.name not in leaders, f"{self.name} leads a queue after its hook")
        self.container.execute(*self.main["livenessProbe"]["exec"]["command"])
        self.container.stop(self.spec["terminationGracePeriodSeconds"])


def read_objects() -> Any:
    found = yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes"))
    objects = {(each["kind"], each["metadata"]["name"]): each["spec"] for each in found}
    labels = objects["StatefulSet", "leveret"]["template"]["metadata"]["labels"]
    for name, spec in objects.items():
        selector = spec["selector"].get("matchLabels", spec["selector"])
        expect(selector.items() <= labels.items(), f"{name} does not select the pods")
    return objects


def try_out(site: Site, binary: Path) -> None:
    image, objects = build(site, binary), read_objects()
    stateful = objects["StatefulSet", "leveret"]
    pods = [Pod(site, image, objects, ordinal) for ordinal in range(stateful["replicas"])]
    for pod in pods:
        pod.start()
        if stateful.get("podManagementPolicy") != "Parallel":
            pod.await_ready()
    for pod in pods:
        pod.await_ready()
    first = pods[0]
    first.ctl(*POLICY)

    def endpoints() -> list[str]:
        return [pod.container.link.address for pod in pods if pod.is_ready()]

    client = Client(endpoints, SECRETS["leveret"]["admin-password"])
    client.start()
    await_mirrors(first.ctl)
    victim = next(pod for pod in pods if pod.name == queues(first.ctl)[KEPT]["leader"])
    victim.container.kill()
    client.await_flow(f"the kill of {victim.name}")
    victim.start()
    victim.await_ready()

    # As in a rollout, the next pod goes as soon as this one is ready.
    for pod in reversed(pods):
        pod.delete()
        pod.start()
        pod.await_ready()
    client.await_flow("a rollout to new addresses")

    extra = Pod(site, image, objects, len(pods))
    extra.start()
    extra.await_ready()
    first.ctl("await_online_nodes", str(len(pods) + 1))
    first.ctl("move_queue", KEPT, extra.name)
    note(f"{extra.name} has joined, and leads a queue")
    extra.ctl("drain")
    extra.ctl("rebalance")
    extra.delete()
    first.ctl("forget_cluster_node", extra.name)
    client.await_flow(f"{extra.name} has left")
    client.stop()

    for pod in pods:
        pod.container.kill()
    for pod in pods:
        pod.start()
    for pod in pods:
        pod.await_ready()
    note("all pods were killed at once, and have found each other on new addresses")
    client.expect_backlog(client.confirmed)

"""Checks the alert rules and the dashboard against running nodes and the Prometheus that scrapes them."""

import json
import re
import urllib.parse
from functools import partial
from typing import Any

import yaml
from network import fetch
from steps import DEPLOY, expect, note, until


def dashboard_queries() -> list[str]:
    panels = json.loads((DEPLOY / "grafana/replication.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def expect_served(page: str) -> None:
    groups = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    queries = dashboard_queries() + [rule["expr"] for group in groups for rule in group["rules"]]
    # Every word with an underscore, but for functions and Grafana's variables.
    named = set(re.findall(r"(?<![\w$])[a-z]+_\w+\b(?!\()", " ".join(queries)))
    missing = named - set(re.findall(r"^\w+", page, flags=re.MULTILINE))
    expect(named and not missing, f"the rules or the dashboard name metrics that are not served: {missing}")
    note(f"all {len(named)} metrics of the rules and the dashboard are served")


class Prometheus:
    def __init__(self, address: str) -> None:
        self.api = f"http://{address}:9090/api/v1"

    def query(self, expression: str) -> Any:
        return json.loads(fetch(f"{self.api}/query?query={urllib.parse.quote(expression)}"))["data"]["result"]

    def alerts(self) -> set[str]:
        """Those that are pending too."""
        return {alert["labels"]["alertname"] for alert in json.loads(fetch(f"{self.api}/alerts"))["data"]["alerts"]}

    def await_calm(self, nodes: int) -> None:
        until("Prometheus sees every node ready", lambda: len(self.query("leveret_ready == 1")) == nodes)
        # It follows the whole disk, which others write to.
        until("no alert is raised", lambda: not self.alerts() - {"LeveretDiskFilling"})

    def await_alerts(self, *names: str) -> None:
        until(f"Prometheus raises {names}", lambda: self.alerts() >= set(names))
        note(f"Prometheus raises {', '.join(names)}")

    def expect_dashboard_data(self) -> None:
        for query in dashboard_queries():
            expression = query.replace("$job", "leveret").replace("$__rate_interval", "1m")
            until(f"there is data for {expression}", partial(self.query, expression))
        note(f"all {len(dashboard_queries())} queries of the dashboard return data")

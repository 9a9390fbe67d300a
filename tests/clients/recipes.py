"""Runs each block of code in the page of recipes, in order, with all queues mirrored. See `recipes`."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import brokers


def main() -> None:
    binary = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else brokers.build_leveret()
    page = (brokers.ROOT / "docs/recipes.md").read_text()
    (_, opening), *blocks = re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    if not blocks:
        sys.exit("the page has no programs")
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder, ports = Path(scratch), brokers.Ports.free()
        (folder / "leveret").symlink_to(binary)
        brokers.start_leveret(stack, binary, folder / "data", ports, 3)
        policy = {"pattern": "", "definition": {"ha-mode": "exactly", "ha-params": 2}}
        brokers.manage(ports.http_url(0), "policies/%2F/ha", "PUT", policy)
        environment = os.environ | {"AMQP_URL": ports.amqp_url(1), "LEVERET_URL": ports.http_url(2)}
        environment |= {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "PYTHONOPTIMIZE": ""}
        for language, code in blocks:
            commands = {"python": [sys.executable, "-c", opening + code], "sh": ["bash", "-eo", "pipefail", "-c", code]}
            if subprocess.run(commands[language], env=environment, timeout=60).returncode:
                sys.exit(f"FAILED:\n{code}")
    brokers.note(f"recipes: {len(blocks)} programs ran")


if __name__ == "__main__":
    main()

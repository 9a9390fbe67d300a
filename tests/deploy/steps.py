"""Running commands, waiting for conditions, and reading the guide's commands."""

import re
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
PATIENCE_SECONDS = 60
STARTED = time.monotonic()


class FailedError(Exception):
    pass


def note(text: str) -> None:
    print(f"{time.monotonic() - STARTED:5.1f} s  {text}", flush=True)


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise FailedError(otherwise)


def run(*command: str | Path, given: str = "", environment: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, input=given, env=environment, capture_output=True, text=True, timeout=120)
    said = f"{' '.join(map(str, command))}\nended with {done.returncode}:\n{done.stdout}{done.stderr}"
    expect(done.returncode == 0, said)
    return done.stdout


def until(what: str, holds: Callable[[], object]) -> None:
    """A command or a connection that fails counts as not yet."""
    deadline, cause = time.monotonic() + PATIENCE_SECONDS, None
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except (FailedError, OSError) as error:
            cause = error
        time.sleep(0.1)
    raise FailedError(f"timed out waiting until {what}") from cause


def guide(heading: str) -> list[str]:
    """The shell blocks under a heading of the deployment guide."""
    sections = re.split(r"^##+ (.*)\n", (ROOT / "docs/deployment.md").read_text(), flags=re.MULTILINE)
    return re.findall(r"```sh\n(.*?)```", sections[sections.index(heading) + 1], flags=re.DOTALL)

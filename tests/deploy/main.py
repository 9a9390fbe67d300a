"""Runs one part, inside the namespaces that ./run has made. Usage: main.py PART BINARY DEBIAN_ROOT SCRATCH"""

import sys
from pathlib import Path

import compose
import debian
import kubernetes
from network import Site

PARTS = {"compose": compose.try_out, "kubernetes": kubernetes.try_out, "debian": debian.try_out}


def main() -> None:
    part, binary, system, scratch = sys.argv[1:]
    if part not in PARTS:
        sys.exit(f"there is no part '{part}'; there are validate, {', '.join(PARTS)}")
    site = Site(Path(system), Path(scratch))
    try:
        PARTS[part](site, Path(binary))
    except BaseException:
        for log in sorted(site.folder.glob("*.log")):
            print(f"--- {log.name}", *log.read_text(errors="replace").splitlines()[-30:], sep="\n", file=sys.stderr)
        raise


if __name__ == "__main__":
    main()

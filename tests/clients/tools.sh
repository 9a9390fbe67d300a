# shellcheck shell=bash
# Installs pinned packages into a cache folder, once for each list of them. For other scripts to source.
set -euo pipefail

clients=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/leveret-clients
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$clients/..

# cached INSTALLER PACKAGE...: prints the folder in which INSTALLER has put the packages.
cached() {
  local folder
  folder=$cache/$1-$(echo "$* $(python3 --version)" | cksum | cut -d' ' -f1)
  if [[ ! -f $folder/installed ]]; then
    rm -rf "$folder"
    mkdir -p "$folder"
    (cd "$folder" && "$@") >&2 || return
    touch "$folder/installed"
  fi
  echo "$folder"
}

from_pypi() { python3 -m venv . && bin/pip install --quiet --disable-pip-version-check "$@"; }
from_npm() { echo '{}' >package.json && npm install --loglevel=error --no-audit --no-fund --ignore-scripts "$@"; }

python_tools() {
  cached from_pypi pika==1.3.2 celery==5.7.0 kombu==5.7.0 amqp==5.4.2 billiard==4.3.2 ruff==0.17.8 mypy==2.5.0
}
node_tools() { cached from_npm amqplib@0.10.9 oxlint@1.100.0; }

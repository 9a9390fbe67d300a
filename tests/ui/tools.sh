# shellcheck shell=bash
# Installs the pinned packages of the web UI's checks into $packages. For other scripts to source.
source "$(dirname "${BASH_SOURCE[0]}")/../clients/tools.sh"

packages=$(cached from_npm playwright-core@1.64.1 amqplib@0.10.9 eslint@10.17.0 @eslint/js@10.0.1 globals@17.15.1 \
  typescript@7.1.2 prettier@3.10.3)/node_modules
export NODE_PATH=$packages

# Takes Chromium from $CHROMIUM or the PATH, and else installs Debian's.
find_chromium() {
  if [[ -z ${CHROMIUM:-} ]] && ! command -v chromium >/dev/null && command -v apt-get >/dev/null; then
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends chromium fonts-liberation >/dev/null
  fi
  if ! CHROMIUM=$(command -v "${CHROMIUM:-chromium}"); then
    echo "Chromium was not found. Install it, or set CHROMIUM to its path." >&2
    exit 1
  fi
  export CHROMIUM
}

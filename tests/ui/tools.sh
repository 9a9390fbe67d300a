# shellcheck shell=bash
# Installs the pinned packages of the web UI's checks into $packages. For other scripts to source.
source "$(dirname "${BASH_SOURCE[0]}")/../clients/tools.sh"

packages=$(cached from_npm playwright-core@1.64.1 amqplib@0.10.9 eslint@10.17.0 @eslint/js@10.0.1 globals@17.15.1 \
  typescript@7.1.2 prettier@3.10.3)/node_modules
export NODE_PATH=$packages

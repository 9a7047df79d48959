#!/usr/bin/env bash
# Runs real Redis clients against nxkv, and compares nxkv with a real Redis.
#
#   run.sh [java|go|php|ruby|python|node|failover|differential] [NAME] [OPTIONS]
#
# Installs and runs one part, or all if none is named. `failover` is the libraries in Sentinel mode, and
# `differential` whatever needs Redis, its tools or
# a browser. NAME is the start of a test's name, as in
# `run.sh java redisson`, and OPTIONS go to the test program. NXKV_BIN names the binary to test; without it
# a debug build is made.
set -euo pipefail
# shellcheck source=tests/clients/install.sh
source "$(dirname "$0")/install.sh"

modules=(java go php ruby python node failover)
parts=("${modules[@]}" differential)
filters=()
if [ "${1:-}" = differential ]; then
  parts=("$1")
  shift
  for module in "${modules[@]}"; do
    filters+=(--skip "$module::")
  done
elif [[ " ${modules[*]} " == *" ${1:-} "* ]]; then
  parts=("$1")
  filters=("$1::")
  shift
  if [[ ${1:--} != -* ]]; then
    filters[0]+=$1
    shift
  fi
fi

for part in "${parts[@]}"; do
  "install_$part"
done

cd "$root"
exec cargo test --locked --workspace --features nxkv-tests/clients --test clients -- "${filters[@]}" "$@"

#!/usr/bin/env bash
# Runs real Redis clients against nxkv, and compares nxkv with a real Redis.
#
#   run.sh [java|go|php|ruby|python|node|differential] [ARGUMENTS]
#
# Installs what the part needs, or all parts if none is named. NXKV_BIN names the binary to test; without
# it a debug build is made. Other arguments go to the test program, such as --nocapture. After a part, the
# start of a test's name runs that test alone: `run.sh java redisson_through`.
set -euo pipefail
# shellcheck source=tests/clients/install.sh
source "$(dirname "$0")/install.sh"

parts=(java go php ruby python node differential)
filters=()
if [[ " ${parts[*]} " == *" ${1:-} "* ]]; then
  parts=("$1")
  filters=("$1::")
  shift
  if [[ ${1:--} != -* ]]; then
    filters[0]+=$1
    shift
  elif [ "${parts[0]}" = differential ]; then
    filters+=(redis_tools::)
  fi
fi

for part in "${parts[@]}"; do
  "install_$part"
done

cd "$root"
exec cargo test --locked --workspace --features nxkv-tests/clients --test clients -- "${filters[@]}" "$@"

#!/usr/bin/env bash
# Runs real Redis clients against nxkv, and compares nxkv with a real Redis.
#
#   run.sh [java|go|php|ruby|python|node|differential] [NAME] [OPTIONS]
#
# Installs and runs one part, or all if none is named. `differential` is whatever needs Redis itself. NAME
# is the start of a test's name, as in `run.sh java redisson`, and OPTIONS go to the test program. NXKV_BIN
# names the binary to test; without it a debug build is made.
set -euo pipefail
# shellcheck source=tests/clients/install.sh
source "$(dirname "$0")/install.sh"

languages=(java go php ruby python node)
parts=("${languages[@]}" differential)
filters=()
if [ "${1:-}" = differential ]; then
  parts=("$1")
  shift
  for language in "${languages[@]}"; do
    filters+=(--skip "$language::")
  done
elif [[ " ${languages[*]} " == *" ${1:-} "* ]]; then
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

#!/usr/bin/env bash
# Runs real Redis clients against nxkv, and compares nxkv with a real Redis.
#
# Installs pinned versions under target/clients. NXKV_BIN names the binary to test; without it a debug
# build is made. Arguments go to the test program, such as a test's name.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
tools=$root/target/clients
mkdir -p "$tools/node"

# A list is copied in once it is installed, so an interrupted install starts again.
if ! cmp -s "$here/requirements.txt" "$tools/requirements.txt"; then
  python3 -m venv --clear "$tools/python"
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check -r "$here/requirements.txt"
  cp "$here/requirements.txt" "$tools/"
fi

if ! cmp -s "$here/package-lock.json" "$tools/package-lock.json"; then
  cp "$here/package.json" "$here/package-lock.json" "$tools/node/"
  npm ci --prefix "$tools/node" --silent --ignore-scripts --no-audit --no-fund
  cp "$here/package-lock.json" "$tools/"
fi

# IFEQ, DELEX and MSETEX came with 8.4.
PATH=$tools/python/bin:$PATH
if ! redis-server --version 2>/dev/null | grep -Eq ' v=8\.([4-9]|[1-9][0-9])\.'; then
  if [ ! -x "$tools/redis/bin/redis-server" ]; then
    if ! command -v micromamba >/dev/null; then
      echo "run.sh: put Redis 8.4 or later on the PATH, or micromamba to install it" >&2
      exit 1
    fi
    micromamba create --quiet --yes --prefix "$tools/redis" --channel conda-forge redis-server=8.8.0
  fi
  PATH=$tools/python/bin:$tools/redis/bin:$PATH
fi

export NODE_PATH=$tools/node/node_modules PYTHONDONTWRITEBYTECODE=1
cd "$root"
exec cargo test --locked --workspace --features nxkv-tests/clients --test clients -- "$@"

#!/usr/bin/env bash
# Measures the Python and Go clients beside redis-py and go-redis, on one cluster of three nodes on loopback.
# Arguments go to ../claims.py; try --help. NXKV_BIN names the server; without it a release build is made.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
tools=$root/target/bench/clients
export PYTHONDONTWRITEBYTECODE=1 PIP_DISABLE_PIP_VERSION_CHECK=1

[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
PATH=$tools/bin:$PATH
pip install --quiet --constraint "$root/bench/requirements.txt" --constraint "$root/tests/sdk/requirements.txt" \
  redis "$root/clients/python"
go -C "$root/bench/clients" build -o "$tools/bin/go-claims"
if [ -z "${NXKV_BIN:-}" ]; then
  cargo build --release --locked --package nxkv --manifest-path "$root/Cargo.toml" --target-dir "$root/target"
  export NXKV_BIN=$root/target/release/nxkv
fi

exec python "$root/bench/claims.py" --scratch "$tools" "$@"

#!/usr/bin/env bash
# Measures nxkv beside etcd and Redis, all on loopback. Arguments go to measure.py; try --help.
#
# etcd is Debian's etcd-server, unpacked rather than installed so that no service starts. Redis is
# conda-forge's. Both go under target/bench, unless they are on the PATH already.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=$root/target/bench
mkdir -p "$tools"
PATH=$PATH:$tools/etcd/usr/bin

if ! command -v etcd >/dev/null; then
  (cd "$tools" && apt-get download etcd-server && dpkg-deb --extract etcd-server_*.deb etcd)
fi
PATH=$tools/redis/bin:$PATH
# DELEX came with 8.4.
if ! redis-server --version 2>/dev/null | grep -Eq ' v=8\.([4-9]|[1-9][0-9])\.'; then
  micromamba create --quiet --yes --prefix "$tools/redis" --channel conda-forge redis-server=8.8.0
  hash -r
fi
if ! cmp -s "$root/bench/requirements.txt" "$tools/requirements.txt"; then
  python3 -m venv --clear "$tools/python"
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check -r "$root/bench/requirements.txt"
  cp "$root/bench/requirements.txt" "$tools/"
fi
if [ -z "${NXKV_BIN:-}" ]; then
  cargo build --release --locked --package nxkv --manifest-path "$root/Cargo.toml" --target-dir "$root/target"
  export NXKV_BIN=$root/target/release/nxkv
fi

PYTHONDONTWRITEBYTECODE=1 exec "$tools/python/bin/python" "$root/bench/measure.py" --scratch "$tools" "$@"

#!/usr/bin/env bash
# Upgrades clusters from the last release, which is built from git history and kept in target/released.
# Arguments go to the test program, such as a test's name.
set -euo pipefail

release=47bd3c4 # 0.1.0: format 1, feature level 1
root=$(cd "$(dirname "$0")/../.." && pwd)
export NXKV_RELEASED_BIN=$root/target/released/nxkv-$release
cd "$root"

if [ ! -x "$NXKV_RELEASED_BIN" ]; then
  source=$(mktemp -d)
  trap 'rm -r "$source"' EXIT
  git archive "$release" | tar -x -C "$source"
  # In the same target directory, so that the dependencies are built once.
  (cd "$source" && cargo build --locked --workspace --bin nxkv --examples --target-dir "$root/target")
  install -D target/debug/nxkv "$NXKV_RELEASED_BIN"
fi
cargo test --locked --workspace --features nxkv-tests/upgrade --test upgrade -- "$@"

#!/usr/bin/env bash
# Builds the simulator with optimisations, and runs it: --seed N for one run, or --time 10m for many.
set -euo pipefail
cd "$(dirname "$0")/.."
exec cargo run --quiet --locked --profile simulation --package nxkv-simulation -- "$@"

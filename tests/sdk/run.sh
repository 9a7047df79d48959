#!/usr/bin/env bash
# Lints and tests nxkv's own Python and Go clients, beside the Rust client.
#
#   run.sh [NAME] [OPTIONS]
#
# The arguments go to the test program. NXKV_BIN names the binary to test; without it a debug build is made.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/target/sdk
export PYTHONDONTWRITEBYTECODE=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Every Go program is built for the race detector, so that their libraries are compiled once.
GOFLAGS="$(go env GOFLAGS) -race"
export GOFLAGS

clients/generate.sh --check

[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
PATH=$tools/bin:$PATH
pip install --quiet -r tests/sdk/requirements.txt
pip install --quiet --no-deps --force-reinstall ./clients/python
(cd clients/python && mypy --cache-dir "$tools/mypy" src examples)

diff /dev/null <(gofmt -d clients/go bench/clients 2>&1)
go -C clients/go vet ./...
go -C bench/clients vet .
go -C clients/go build -o "$tools/bin/" ./internal/driver ./examples/...
go -C clients/go test -c -vet=off -o "$tools/bin/nxkv.test"

exec cargo test --locked --workspace --features nxkv-tests/clients --test sdk -- "$@"

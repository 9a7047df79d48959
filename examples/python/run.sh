#!/usr/bin/env bash
# Runs gold_bucket.py. Its packages and generated stubs go under target/python-example.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
work=$root/target/python-example

# The list is copied in once it is installed, so an interrupted install starts again.
if ! cmp -s "$here/requirements.txt" "$work/requirements.txt"; then
  python3 -m venv --clear "$work"
  "$work/bin/pip" install --quiet --disable-pip-version-check -r "$here/requirements.txt"
  cp "$here/requirements.txt" "$work/"
fi

mkdir -p "$work/stubs"
cd "$root/proto"
"$work/bin/python" -m grpc_tools.protoc -I . \
  --python_out="$work/stubs" --grpc_python_out="$work/stubs" nxkv/v1/kv.proto
PYTHONPATH=$work/stubs exec "$work/bin/python" "$here/gold_bucket.py"

#!/usr/bin/env bash
# Generates the Python and Go clients' messages from proto/. With --check it changes nothing, and fails
# if they are out of date. The tools go under target/generate.
set -euo pipefail

clients=$(cd "$(dirname "$0")" && pwd)
tools=$clients/../target/generate
# Generated Python runs on the protobuf that made it and on later ones, so this is the oldest supported.
protoc=grpcio-tools==1.71.2
files=(nxkv/v1/{cluster,kv,lock,watch}.proto)
python=python/src/nxkv/v1
go=go/internal/pb

if [ $# -gt 1 ] || [ "${1:---check}" != --check ]; then
  echo "Usage: $0 [--check]" >&2
  exit 2
fi

[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check "$protoc"
go -C "$clients/go" build -o "$tools/bin/" google.golang.org/protobuf/cmd/protoc-gen-go

fresh=$tools/fresh
rm -rf "$fresh"
mkdir -p "$fresh/$python" "$fresh/$go"
touch "$fresh/$python/__init__.py"
options=(--go_opt=module=nxkv)
for file in "${files[@]}"; do
  options+=("--go_opt=M$file=nxkv/internal/pb")
done
PATH=$tools/bin:$PATH
# A descriptor set has no comments, so rewording one changes no generated file.
python -m grpc_tools.protoc -I "$clients/../proto" --descriptor_set_out="$fresh/descriptors" "${files[@]}"
python -m grpc_tools.protoc --descriptor_set_in="$fresh/descriptors" "${options[@]}" \
  --go_out="$fresh/go" --python_out="$fresh/python/src" --pyi_out="$fresh/python/src" "${files[@]}"

for folder in "$python" "$go"; do
  if [ $# -eq 0 ]; then
    rm -rf "${clients:?}/$folder"
    cp -R "$fresh/$folder" "$clients/$folder"
  elif ! diff --recursive --brief --exclude __pycache__ "$fresh/$folder" "$clients/$folder"; then
    echo "clients/$folder is out of step with proto/: run clients/generate.sh" >&2
    exit 1
  fi
done

#!/usr/bin/env bash
# Tests the image, the Compose file and the Helm chart, without a container engine. It needs root.
# Arguments go to unittest, such as test_compose or -k backup. NXKV_BIN names the program to use.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
tools=$root/target/containers
packages=(kubernetes-helm=4.2.0 kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 docker-compose=5.5.1)

fail() {
  echo "$0: $1" >&2
  exit 1
}

((EUID == 0)) || fail "making namespaces takes root"
missing=()
for need in buildah:buildah ip:iproute2 openssl:openssl strip:binutils; do
  command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
done
if ((${#missing[@]})); then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
fi
if [[ $(cat "$tools/installed" 2>/dev/null) != "${packages[*]}" ]]; then
  command -v micromamba >/dev/null || fail "this needs micromamba, to install ${packages[*]}"
  rm -rf "$tools"
  micromamba create --quiet --yes --prefix "$tools" --channel conda-forge "${packages[@]}"
  echo "${packages[*]}" >"$tools/installed"
fi
if [[ -z ${NXKV_BIN:-} ]]; then
  (cd "$root" && cargo build --locked --workspace --bin nxkv --examples --target-dir "$root/target")
  NXKV_BIN=$root/target/debug/nxkv
fi
NXKV_BIN=$(realpath "$NXKV_BIN")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$here"
# Nothing in these namespaces can reach another host, and every process and mount ends with them.
unshare --net --mount --pid --fork --kill-child --mount-proc \
  env -i PATH="$tools/bin:$PATH" HOME="$work" TMPDIR="$work" NXKV_BIN="$NXKV_BIN" \
  "$(python3 -c 'import sys; print(sys.executable)')" -B -W ignore::ResourceWarning -m unittest --verbose "$@"

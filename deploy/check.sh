#!/usr/bin/env bash
# Checks the alert rules and the systemd unit. Needs promtool and systemd-analyze.
set -euo pipefail
CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")"

promtool check rules alerts.yml
promtool test rules alerts.test.yml

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The program that a unit names must exist, and nxkv need not be installed here.
sed 's|/usr/local/bin/nxkv|/bin/true|' nxkv.service >"$work/nxkv.service"
# A setting that it does not know is only a warning, so anything that it says is a failure.
if ! said=$(systemd-analyze verify "$work/nxkv.service" 2>&1) || [[ -n $said ]]; then
  printf 'nxkv.service does not verify:\n%s\n' "$said" >&2
  exit 1
fi
systemd-analyze security --offline=true --threshold=20 "$work/nxkv.service" | tail -n 1

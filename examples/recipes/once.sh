#!/bin/sh
# Usage: once.sh JOB PERIOD COMMAND...
# Runs COMMAND on one host at a time, until it has succeeded once for this PERIOD.
set -eu

if [ "${ONCE_HOLDS:-}" != "$1" ]; then
  ONCE_HOLDS=$1 exec nxkv lock "cron/$1" -- "$0" "$@"
fi

done_key="cron/$1/done/$2"
shift 2
# Exit code 1 means "not done". With 0 it is done, and with any other we cannot tell.
code=0
nxkv get "$done_key" >/dev/null || code=$?
[ "$code" -eq 1 ] || exit "$code"
"$@"
nxkv set "$done_key" "$(uname -n)" --ttl 7d >/dev/null

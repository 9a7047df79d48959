#!/usr/bin/env bash
# Cuts the power under a busy three-node cluster, and checks that every acknowledged write is kept.
#
# The nodes run on a loop-mounted ext4 image. The image holds only what the file system has sent to
# its device, so a copy of it is what a disk would hold after a power cut. A new cluster starts from
# the copy. It needs root, for the mounts.
#
# Usage: NXKV_BIN=target/release/nxkv tests/power_cut.sh [ROUNDS]
set -euo pipefail

rounds=${1:-3}
writers=8
cluster=$(dirname -- "${BASH_SOURCE[0]}")/../deploy/cluster.sh
work=$(mktemp -d)
base=${NXKV_PORT_BASE:-17900}
export NXKV_BIN=${NXKV_BIN:?name the nxkv binary in NXKV_BIN}
export NXKV_DIR=$work/disk/cluster NXKV_PORT_BASE=$base
export NXKV_ENDPOINTS=127.0.0.1:$((base + 1)),127.0.0.1:$((base + 2)),127.0.0.1:$((base + 3))
# Snapshots and purges then happen all the time.
export NXKV_SNAPSHOT_LOG_BYTES=4KiB

fail() {
  echo "power_cut.sh: $1" >&2
  exit 1
}

# The long commit interval keeps ext4 from saving by itself what nxkv did not sync.
plug_in() { mount -o loop,commit=600 "$work/image" "$work/disk"; }

unplug() {
  for node in 1 2 3; do "$cluster" kill "$node"; done
  umount "$work/disk"
}

clean_up() {
  touch "$work/cut"
  wait
  if mountpoint -q "$work/disk"; then unplug; fi
  rm -rf "$work"
}

# write NAME: wins new keys until the cut, and lists each one that was acknowledged.
write() {
  local count=0 key
  until [[ -e $work/cut ]]; do
    key=key-$1-$((count += 1))
    if "$NXKV_BIN" setnx "$key" "$key" --timeout 1s &>/dev/null; then echo "$key" >>"$work/acked"; fi
  done
}

mkdir "$work/disk"
trap clean_up EXIT
truncate -s 512M "$work/image"
mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 "$work/image"
plug_in
"$cluster" up >/dev/null
touch "$work/acked"

for ((round = 1; round <= rounds; round++)); do
  goal=$(($(wc -l <"$work/acked") + 300 + RANDOM % 300))
  rm -f "$work/cut"
  for ((writer = 1; writer <= writers; writer++)); do write "$round-$writer" & done
  SECONDS=0
  until (($(wc -l <"$work/acked") >= goal)); do
    ((SECONDS < 120)) || fail "the cluster takes no writes"
    sleep 0.05
  done

  # Frozen in mid-write, since a copy of a changing image would be of no single moment.
  echo unsynced >"$work/disk/canary-$round"
  cat "$NXKV_DIR"/node[123].pid | xargs kill -STOP
  cp --sparse=always "$work/image" "$work/copy"
  touch "$work/cut"
  unplug
  wait

  mv "$work/copy" "$work/image"
  plug_in
  [[ ! -s $work/disk/canary-$round ]] || fail "the copy kept unsynced data, so it proves nothing"
  "$cluster" up >/dev/null
  "$NXKV_BIN" scan key- | grep -o '^key-[0-9-]*' | sort >"$work/found"
  lost=$(sort "$work/acked" | comm -23 - "$work/found")
  [[ -z $lost ]] || fail "acknowledged writes were lost: $lost"
  "$NXKV_BIN" cluster check >/dev/null
  echo "cut $round: all $(wc -l <"$work/acked") acknowledged writes are there, and the replicas agree"
done

#!/usr/bin/env bash
# Runs a three-node nxkv cluster on this machine. Works with bash 3.2 and later.
set -euo pipefail

usage() {
  cat <<'END'
Usage: deploy/cluster.sh COMMAND

  up        build, start the nodes that are not running, and wait until the cluster takes writes
  down      stop every node, and keep the data
  status    show the members
  leader    print the leader's number: 1, 2 or 3
  kill N    send node N SIGKILL
  stop N    send node N SIGTERM
  start N   start node N, without waiting for a quorum
  wipe      stop every node, and remove the data

  NXKV_BIN        the nxkv program [default: a release build of this checkout]
  NXKV_DIR        where data, pids and logs go [default: .cluster in this checkout]
  NXKV_PORT_BASE  B: node N has gRPC on B+N, Redis on B+100+N, peers on B+200+N, HTTP on
                  B+300+N and Sentinel on B+400+N [default: 7400]

The nodes see every other NXKV_* variable, so those of `nxkv serve` work here too.
END
}

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
dir=${NXKV_DIR:-$root/.cluster}
base=${NXKV_PORT_BASE:-7400}
nodes=(1 2 3)
patience_s=60

# fail CODE MESSAGE
fail() {
  printf 'cluster.sh: %s\n' "$2" >&2
  exit "$1"
}

# address OFFSET N
address() { echo "127.0.0.1:$((base + $1 + $2))"; }
addresses() { echo "$(address "$1" 1),$(address "$1" 2),$(address "$1" 3)"; }

# Runs a client command, whatever the caller's variables say about output and endpoints.
nxkv() { NXKV_JSON=0 NXKV_TIMEOUT=2s NXKV_ENDPOINTS=$(addresses 0) "$bin" "$@"; }

# Prints node N's pid if it is running. Pids are reused, so its command line must match too.
pid_of() {
  local pid
  pid=$(cat "$dir/node$1.pid" 2>/dev/null) && [[ $pid =~ ^[1-9][0-9]*$ ]] || return 1
  # Not every ps shows every byte of a path, so the match is on a checksum of it.
  [[ $(ps -ww -o args= -p "$pid") == "$(title "$1") serve "* ]] && echo "$pid"
}

# The name that node N runs under.
title() { echo "node$1-$(printf %s "$dir" | cksum | cut -d ' ' -f 1)/nxkv"; }

# Whether a process may still hold files and ports. A zombie does only while it has threads.
exists() {
  local state
  state=$(ps -o stat= -p "$1") && [[ $state != *Z* || $state == *l* ]]
}

is_listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# Sets $bin. Without NXKV_BIN, "build" builds it, and anything else reuses that of the last start.
find_program() {
  local target=${CARGO_TARGET_DIR:-$root/target}
  if [[ -n ${NXKV_BIN:-} ]]; then
    bin=$(command -v -- "$NXKV_BIN") || bin=
    [[ -f $bin && -x $bin ]] || fail 2 "NXKV_BIN is not a program: $NXKV_BIN"
  elif [[ $1 != build && -x $dir/nxkv ]]; then
    bin=$dir/nxkv
  elif [[ $1 == build ]]; then
    command -v cargo >/dev/null || fail 2 "building needs cargo; or name a program in NXKV_BIN"
    cargo build --release --locked --package nxkv --manifest-path "$root/Cargo.toml" \
      --target-dir "$target" >&2
    bin=$target/release/nxkv
  else
    fail 3 "there is no cluster in $dir; start one with: $0 up"
  fi
  [[ $bin == /* ]] || bin=$PWD/$bin
}

launch() {
  local n=$1 offset
  for offset in 0 100 200 300 400; do
    # Or another cluster's node could answer in its place.
    ! is_listening $((base + offset + n)) ||
      fail 2 "node $n needs $(address "$offset" "$n"), which is in use; try another NXKV_PORT_BASE"
  done
  [[ $bin -ef $dir/nxkv || -f $dir/nxkv && ! -L $dir/nxkv ]] || ln -sf "$bin" "$dir/nxkv"
  touch "$dir/node$n.log"
  log_lines[n]=$(wc -l <"$dir/node$n.log")
  # In a process group of its own, and deaf to SIGHUP, a node outlives this terminal.
  set -m
  (
    trap '' HUP
    exec -a "$(title "$n")" "$bin" serve --data-dir "$dir/node$n" --join "$(addresses 200)" \
      --listen "$(address 0 "$n")" --redis-listen "$(address 100 "$n")" \
      --peer-listen "$(address 200 "$n")" --http-listen "$(address 300 "$n")" \
      --sentinel-listen "$(address 400 "$n")"
  ) </dev/null >>"$dir/node$n.log" 2>&1 &
  set +m
  launched[n]=$!
  echo $! >"$dir/node$n.pid"
  disown
}

# Fails, with the reason from its log, if a node that this run launched has ended.
check_launched() {
  local n
  for n in "${nodes[@]}"; do
    if [[ -n ${launched[n]:-} ]] && ! exists "${launched[n]}"; then
      rm -f "$dir/node$n.pid"
      tail -n "+$((log_lines[n] + 1))" "$dir/node$n.log" | tail -n 20 >&2
      fail 3 "node $n did not start; its log is $dir/node$n.log"
    fi
  done
}

# Waits for node N's port, which may take as long as rebuilding its state does.
await_port() {
  until is_listening $((base + $1)); do
    check_launched
    [[ -n ${launched[$1]:-} ]] || pid_of "$1" >/dev/null || fail 3 "node $1 has stopped"
    [[ -n ${launched[$1]:-} || $SECONDS -lt $patience_s ]] ||
      fail 3 "node $1 runs, but not on $(address 0 "$1"); was NXKV_PORT_BASE different?"
    sleep 0.05
  done
  check_launched
}

# signal SIGNAL N...: signals the nodes that are running, and waits until they are gone.
signal() {
  local name=$1 n pid deadline=$((SECONDS + patience_s))
  shift
  for n in "$@"; do
    if pid=$(pid_of "$n"); then
      kill "-$name" "$pid" 2>/dev/null || true
      # A paused node could not act on SIGTERM.
      [[ $name == KILL ]] || kill -CONT "$pid" 2>/dev/null || true
      ending[n]=$pid
    fi
  done
  for n in "$@"; do
    while [[ -n ${ending[n]:-} ]] && exists "${ending[n]}"; do
      ((SECONDS < deadline)) || fail 4 "node $n is still running; end it with: $0 kill $n"
      sleep 0.02
    done
    rm -f "$dir/node$n.pid"
  done
}

up() {
  local n table deadline code
  find_program build
  SECONDS=0
  for n in "${nodes[@]}"; do pid_of "$n" >/dev/null || launch "$n"; done
  for n in "${nodes[@]}"; do await_port "$n"; done

  deadline=$((SECONDS + patience_s))
  while true; do
    check_launched
    code=0
    table=$(nxkv cluster status 2>&1) || code=$?
    if [[ $(grep -c ' waiting ' <<<"$table") == 3 ]]; then
      table=$(nxkv cluster init --timeout 20s 2>&1) || code=$?
    elif [[ $code == 0 && $(awk '$5 == "ok"' <<<"$table" | wc -l) -ge 3 ]]; then
      break
    fi
    if ((code == 2 || SECONDS >= deadline)); then
      printf '%s\n' "$table" >&2
      fail 3 "the cluster did not come up; the logs are in $dir"
    fi
    sleep 0.1
  done

  printf '%s\n\nStatus page: http://%s/\n\nTry:\n' "$table" "$(address 300 1)"
  [[ $base == 7400 ]] || echo "  export NXKV_ENDPOINTS=$(addresses 0)"
  cat <<END
  export PATH=$(printf %q "$dir"):\$PATH
  nxkv setnx goldbucket 100    # 1: you have it
  nxkv setnx goldbucket 200    # 0: it is taken
  $0 kill "\$($0 leader)"
  nxkv get goldbucket          # still 100
  redis-cli -p $((base + 101)) get goldbucket
END
}

leader() {
  local n table deadline=$((SECONDS + 10))
  while ((SECONDS < deadline)); do
    table=$(nxkv cluster status 2>&1) || true
    for n in "${nodes[@]}"; do
      if grep -Eq "^[0-9]+ +$(address 200 "$n") +[^ ]+ +leader +ok " <<<"$table"; then
        echo "$n"
        return
      fi
    done
    sleep 0.1
  done
  printf '%s\n' "$table" >&2
  fail 3 "there is no leader"
}

# Removes only what this script makes, in case NXKV_DIR holds anything else.
wipe() {
  local n
  signal KILL "${nodes[@]}"
  for n in "${nodes[@]}"; do rm -rf "$dir/node$n" "$dir/node$n.log"; done
  [[ ! -L $dir/nxkv ]] || rm "$dir/nxkv"
  rmdir "$dir" 2>/dev/null || true
}

case "$#:${1:-}:${2:-}" in
  1:up: | 1:down: | 1:status: | 1:leader: | 1:wipe: | 2:kill:[123] | 2:stop:[123] | 2:start:[123]) ;;
  1:help: | 1:-h: | 1:--help:) usage && exit ;;
  *) usage >&2 && exit 2 ;;
esac
if ! [[ $base =~ ^[1-9][0-9]{0,4}$ ]] || ((base > 65132)); then
  fail 2 "NXKV_PORT_BASE must be a number from 1 to 65132"
fi
command -v ps >/dev/null || fail 2 "this script needs ps"
[[ $1 != up ]] || mkdir -p -- "$dir"
[[ ! -d $dir ]] || dir=$(CDPATH='' cd -- "$dir" && pwd -P)
launched=() log_lines=() ending=()

case $1 in
  up) up ;;
  down) signal TERM "${nodes[@]}" ;;
  wipe) wipe ;;
  status) find_program reuse && NXKV_ENDPOINTS=$(addresses 0) "$bin" cluster status ;;
  leader) find_program reuse && leader ;;
  kill | stop)
    pid_of "$2" >/dev/null || echo "cluster.sh: node $2 is not running" >&2
    if [[ $1 == kill ]]; then signal KILL "$2"; else signal TERM "$2"; fi
    ;;
  start)
    find_program reuse
    [[ -d $dir ]] || fail 3 "there is no cluster in $dir; start one with: $0 up"
    pid_of "$2" >/dev/null || launch "$2"
    await_port "$2"
    ;;
esac

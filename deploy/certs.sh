#!/usr/bin/env bash
# Makes certificates and tokens for a trial. Works with bash 3.2 and later.
set -euo pipefail

usage() {
  cat <<'END'
Usage: deploy/certs.sh DIR HOST... [--balancer NAME]...

A HOST is a DNS name or an IP address. This makes whichever of these are missing from DIR, and
changes no file that is there, so a later run can add a host:

  ca.pem, ca.key              the authority, good for ten years
  HOST.pem, HOST.key          a node's certificate, as server and as client, good for two years
  client.token, admin.token   random tokens

--balancer adds a name or an address to each HOST's certificate, for clients that reach the nodes
through a load balancer. A NAME such as '*.example.com' stands for every host in that domain.

Whoever holds ca.key or a HOST.key can act as a node.
END
}

# fail CODE MESSAGE
fail() {
  printf 'certs.sh: %s\n' "$2" >&2
  exit "$1"
}

# Prints a host's entry for a certificate, or fails if it is neither an address nor a name.
alternative_name() {
  local byte='(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])'
  local label='[A-Za-z0-9_]([A-Za-z0-9_-]{0,61}[A-Za-z0-9_])?'
  if [[ $1 =~ ^($byte\.){3}$byte$ || $1 =~ ^[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*$ ]]; then
    echo "IP:$1"
  elif [[ $1 =~ ^($label\.)*$label$ && ! $1 =~ (^|\.)[0-9]+$ && ${#1} -le 250 ]]; then
    echo "DNS:$1"
  else
    return 1
  fi
}

checked_name() {
  alternative_name "$1" ||
    fail 2 "$(printf %q "$1") is not a DNS name or an IP address (give no port or brackets)"
}

shared_name() {
  if [[ $1 == \*.* && $(alternative_name "${1#\*.}") == DNS:* ]]; then
    echo "DNS:$1"
  else
    checked_name "$1"
  fi
}

# has_name FILE ENTRY
has_name() {
  local check=-checkhost
  [[ $2 != IP:* ]] || check=-checkip
  [[ $(openssl x509 -in "$1" -noout "$check" "${2#*:}" 2>&1) == *' does match '* ]]
}

# Runs openssl, whose chatter matters only if it fails.
ssl() {
  local said
  said=$(openssl "$@" 2>&1) || fail 3 "openssl $1 failed: $said"
}

# Whether NAME.pem and NAME.key are there. One without the other is for a person to sort out.
has_pair() {
  [[ -e $1.pem && -e $1.key ]] && return
  [[ ! -e $1.pem && ! -e $1.key ]] || fail 2 "$dir has only one of $1.pem and $1.key"
  return 1
}

# issue NAME SUBJECT DAYS EXTENSIONS SIGNING_OPTION...
issue() {
  local name=$1 subject=$2 days=$3
  printf '%s\n' '[req]' 'distinguished_name=name' '[name]' '[wanted]' \
    'subjectKeyIdentifier=hash' "$4" >"$work/config"
  shift 4
  ssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:named_curve \
    -out "$work/key"
  ssl req -new -config "$work/config" -key "$work/key" -subj "/CN=$subject" -out "$work/request"
  ssl x509 -req -in "$work/request" -sha256 -days "$days" -set_serial "0x$(openssl rand -hex 16)" \
    -extfile "$work/config" -extensions wanted -out "$work/pem" "$@"
  chmod 644 "$work/pem"
  publish key "$name.key"
  publish pem "$name.pem"
}

# Gives a finished file its name. Unlike a rename, a link never replaces anything.
publish() {
  ln "$work/$1" "./$2"
  rm "$work/$1"
  echo "made $dir/$2"
}

case "$#:${1:-}" in
  1:-h | 1:--help) usage && exit ;;
  0:* | 1:* | *: | *:-*) usage >&2 && exit 2 ;;
esac
dir=${1%/}
shift
hosts=() shared=
while (($#)); do
  case $1 in
    --balancer=*) shared+=,$(shared_name "${1#*=}") ;;
    --balancer)
      shift
      (($#)) || fail 2 "--balancer needs a name"
      shared+=,$(shared_name "$1")
      ;;
    *)
      checked_name "$1" >/dev/null
      [[ $1 != [Cc][Aa] ]] || fail 2 "a host cannot be called $1: that is the authority's name"
      hosts+=("$1")
      ;;
  esac
  shift
done
((${#hosts[@]})) || fail 2 "give at least one HOST"
command -v openssl >/dev/null || fail 2 "this script needs openssl"

for host in "${hosts[@]}"; do
  [[ -e $dir/$host.pem ]] || continue
  for name in ${shared//,/ }; do
    has_name "$dir/$host.pem" "$name" ||
      fail 2 "$dir/$host.pem lacks ${name#*:}; move it and $host.key away, and run this again"
  done
done

umask 077
mkdir -p "$dir/"
CDPATH='' cd "$dir/"
work=$(mktemp -d .certs.XXXXXX)
trap 'rm -rf "$work"' EXIT

# The random name lets a node report another trial's certificate as from an unknown issuer.
has_pair ca || issue ca "nxkv trial authority $(openssl rand -hex 4)" 3650 \
  $'basicConstraints=critical,CA:TRUE,pathlen:0\nkeyUsage=critical,keyCertSign,cRLSign' \
  -signkey "$work/key"

for host in "${hosts[@]}"; do
  if has_pair "$host"; then
    echo "kept $dir/$host.pem"
    continue
  fi
  issue "$host" "${host:0:64}" 730 "authorityKeyIdentifier=keyid
basicConstraints=critical,CA:FALSE
keyUsage=critical,digitalSignature
extendedKeyUsage=serverAuth,clientAuth
subjectAltName=$(alternative_name "$host")$shared" -CA ca.pem -CAkey ca.key
done

for token in client.token admin.token; do
  [[ -e $token ]] && continue
  openssl rand -hex 24 >"$work/token"
  publish token "$token"
done

#!/usr/bin/env bash
# Lays out the files of the container image: the program, and the libraries that it loads here.
set -euo pipefail

if (($# != 2)); then
  echo "Usage: deploy/image-root.sh PROGRAM NEW_DIR" >&2
  exit 2
fi
program=$1 root=$2/root
checkout=$(dirname -- "${BASH_SOURCE[0]}")/..

umask 022
mkdir "$2" "$2/data"
install -D --strip "$program" "$root/usr/local/bin/nxkv"
ldd "$program" | grep -o '/[^ ]*' | while read -r library; do
  install -D "$library" "$root$library"
done
install -D -m 644 -t "$root/usr/share/doc/nxkv" "$checkout"/LICENSE-*

mkdir "$root/etc"
# Since 2.34, glibc has both of these sources built in.
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
echo 'nxkv:x:65532:65532::/data:/sbin/nologin' >"$root/etc/passwd"
echo 'nxkv:x:65532:' >"$root/etc/group"

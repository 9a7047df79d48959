# shellcheck shell=bash
# Sourced by run.sh and lint.sh. Each function installs what a language's tests need, unless it is there
# already, and exports what finds it. All but Debian's packages go under target/clients.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(cd "$here/../.." && pwd)
tools=$root/target/clients
mkdir -p "$tools"

# Debian's release fixes these versions.
debian() {
  local package missing=()
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID)); then
    echo "$0: install these Debian packages, or run as root: ${missing[*]}" >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

maven() {
  mvn --batch-mode --quiet --file "$here/java/pom.xml" "$@"
}

# A list is copied in once it is installed, so an interrupted install starts again.
install_java() {
  command -v javac >/dev/null || debian default-jdk-headless
  command -v mvn >/dev/null || debian maven
  if ! cmp -s "$here/java/pom.xml" "$tools/pom.xml"; then
    rm -rf "$tools/java/lib"
    maven dependency:copy-dependencies -DoutputDirectory="$tools/java/lib"
    cp "$here/java/pom.xml" "$tools/"
  fi
  export CLASSPATH="$tools/java/classes:$tools/java/lib/*"
  mkdir -p "$tools/java/classes"
  javac -d "$tools/java/classes" "$@" "$here"/java/*.java
}

install_go() {
  go -C "$here/go" test -c -vet=off -o "$tools/go/go-clients"
  go -C "$here/go" build -buildvcs=false -o "$tools/go/go-failover" ./failover
  PATH=$tools/go:$PATH
}

install_php() {
  debian php-cli php-redis php-symfony-lock php-symfony-semaphore php-illuminate-cache php-illuminate-redis
}

install_ruby() {
  debian ruby ruby-minitest ruby-sidekiq
}

install_python() {
  if ! cmp -s "$here/python/requirements.txt" "$tools/requirements.txt"; then
    python3 -m venv --clear "$tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check -r "$here/python/requirements.txt"
    cp "$here/python/requirements.txt" "$tools/"
  fi
  export PYTHONDONTWRITEBYTECODE=1
  PATH=$tools/python/bin:$PATH
}

install_node() {
  if ! cmp -s "$here/node/package-lock.json" "$tools/package-lock.json"; then
    mkdir -p "$tools/node"
    cp "$here/node/package.json" "$here/node/package-lock.json" "$tools/node/"
    npm ci --prefix "$tools/node" --include=dev --silent --ignore-scripts --no-audit --no-fund
    cp "$here/node/package-lock.json" "$tools/"
  fi
  export NODE_PATH=$tools/node/node_modules
}

install_failover() {
  local language
  for language in java go python node; do
    "install_$language"
  done
}

# IFEQ, DELEX and MSETEX came with 8.4.
install_differential() {
  install_python
  PATH=$PATH:/usr/sbin
  command -v haproxy >/dev/null || debian haproxy
  command -v prometheus-redis-exporter >/dev/null || debian prometheus-redis-exporter
  command -v chromium >/dev/null || debian chromium
  if redis-server --version 2>/dev/null | grep -Eq ' v=8\.([4-9]|[1-9][0-9])\.'; then
    return
  fi
  if [ ! -x "$tools/redis/bin/redis-server" ]; then
    if ! command -v micromamba >/dev/null; then
      echo "$0: put Redis 8.4 or later on the PATH, or micromamba to install it" >&2
      exit 1
    fi
    micromamba create --quiet --yes --prefix "$tools/redis" --channel conda-forge redis-server=8.8.0
  fi
  PATH=$tools/redis/bin:$PATH
}

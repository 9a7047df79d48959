#!/usr/bin/env bash
# Checks the format of the Java, Go, PHP, Ruby and Node test programs, and lints them.
set -euo pipefail
# shellcheck source=tests/clients/install.sh
source "$(dirname "$0")/install.sh"

echo "Java"
install_java -Xlint:all -Werror
version=1.28.0 # the last that runs on Java 17
formatter=$tools/java/google-java-format-$version-all-deps.jar
if [ ! -f "$formatter" ]; then
  maven dependency:copy -DoutputDirectory="$tools/java" \
    -Dartifact="com.google.googlejavaformat:google-java-format:$version:jar:all-deps"
fi
java -jar "$formatter" --dry-run --set-exit-if-changed "$here"/java/*.java

echo "Go"
cd "$here/go"
diff /dev/null <(gofmt -d . 2>&1)
go vet ./...

echo "PHP"
cd "$here/php"
debian php-cli php-codesniffer
for file in *.php; do
  php -l "$file"
done
phpcs --standard=PSR12 --extensions=php .

echo "Ruby"
cd "$here/ruby"
debian rubocop
rubocop --cache false --format quiet

echo "Node"
cd "$here/node"
install_node
"$NODE_PATH/.bin/prettier" --check ./*.cjs
"$NODE_PATH/.bin/eslint" --max-warnings 0

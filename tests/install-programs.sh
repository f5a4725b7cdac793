#!/bin/sh
# Installs the programs that the tests and linters need and the machine lacks.
set -eu

missing=""
for program in mosquitto git prometheus prometheus-alertmanager nats-server npm; do
    command -v "$program" >/dev/null || missing="$missing $program"
done
command -v chromium >/dev/null || command -v chromium-browser >/dev/null || command -v google-chrome >/dev/null ||
    missing="$missing chromium"
command -v docker-compose >/dev/null || docker compose version >/dev/null 2>&1 || missing="$missing docker-compose"
command -v influxd >/dev/null || missing="$missing influxdb"
command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || missing="$missing postgresql"
[ -n "$missing" ] || exit 0

sudo=""
[ "$(id -u)" = 0 ] || sudo=sudo

if command -v apt-get >/dev/null; then
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
elif command -v dnf >/dev/null; then
    $sudo dnf install -y $missing
elif command -v brew >/dev/null; then
    brew install $missing
else
    echo "The tests need$missing. Install that with your package manager and run 'make test' again." >&2
    exit 1
fi

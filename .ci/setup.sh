#!/bin/sh
# Installs what is missing. Usage: setup.sh [rust] [servers] [browser] [lint] [compose]; the default is the first two.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools
PATH=$tools/bin:$PATH:/usr/sbin

have() { command -v "$1" >/dev/null; }

fail() {
    echo "error: $*" >&2
    exit 1
}

# Usage: install_package WHAT DEBIAN_PACKAGE
install_package() {
    have apt-get || fail "install $1, then try again"
    sudo=
    if [ "$(id -u)" != 0 ]; then
        have sudo || fail "install $1 (as root: apt-get install $2), then try again"
        sudo=sudo
    fi
    echo "Installing $1 (apt-get install $2)"
    # One broken source fails the update, and need not stop the install.
    $sudo apt-get update -qq || true
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$2" >/dev/null ||
        fail "install $1, then try again"
}

# Usage: need PROGRAM DEBIAN_PACKAGE
need() { have "$1" || install_package "$1" "$2"; }

rust() {
    have cargo || fail "install Rust 1.95 or later (https://rustup.rs), then try again"
    need cc build-essential
    target=wasm32-unknown-unknown
    [ -d "$(rustc --print target-libdir --target $target)" ] || rustup target add $target ||
        fail "install Rust's $target target, then try again"
}

servers() {
    need curl curl
    need ps procps
    need openssl openssl
    if ! have redis-server; then
        # Debian's redis-server package is this link, and a system service that nobody asked for.
        have redis-check-rdb || install_package Redis redis-tools
        mkdir -p "$tools/bin"
        ln -sf "$(command -v redis-check-rdb)" "$tools/bin/redis-server"
    fi
    if ! have envoy; then
        [ "$(uname)" = Linux ] || fail "install Envoy (on macOS: brew install envoy), then try again"
        python3 -m pip --version >/dev/null 2>&1 || install_package pip python3-pip
        .ci/get-envoy.sh newest "$tools/bin/envoy"
    fi
}

lint() {
    cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
    cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
    need shellcheck shellcheck
}

compose() {
    docker info >/dev/null 2>&1 || fail "install and start Docker, then try again"
    docker compose version >/dev/null 2>&1 || need docker-compose docker-compose
}

[ $# -gt 0 ] || set -- rust servers
for part; do
    case $part in
    rust) rust ;;
    servers) servers ;;
    browser) have "${NILGATE_CHROMIUM:-chromium}" || install_package Chromium chromium ;;
    lint) lint ;;
    compose) compose ;;
    *) fail "no part is called $part" ;;
    esac
done

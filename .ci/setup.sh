#!/bin/sh
# Installs what is missing. With no argument, that is rust and servers.
# Usage: setup.sh [rust] [servers] [browser] [database] [django] [nginx] [twemproxy] [monitoring] [peers] [lint] [compose] [kubernetes]
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools
PATH=$tools/bin:$PATH:/usr/sbin

have() { command -v "$1" >/dev/null; }

fail() {
    echo "error: $*" >&2
    exit 1
}

# Usage: find_packages WHAT DEBIAN_PACKAGE. Sets $sudo.
find_packages() {
    have apt-get || fail "install $1, then try again"
    sudo=
    if [ "$(id -u)" != 0 ]; then
        have sudo || fail "install $1 (as root: apt-get install $2), then try again"
        sudo=sudo
    fi
    # One broken source fails the update, and need not stop the install.
    $sudo apt-get update -qq || true
}

# Usage: install_package WHAT DEBIAN_PACKAGE
install_package() {
    echo "Installing $1 (apt-get install $2)"
    find_packages "$1" "$2"
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$2" >/dev/null ||
        fail "install $1, then try again"
}

# Usage: unpack DEBIAN_PACKAGE. Puts its programs in .tools/bin, and installs nothing.
unpack() (
    echo "Unpacking $1 to $tools/bin (apt-get download $1)"
    find_packages "$1" "$1"
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    # Otherwise apt, run as root, warns that its own user cannot write here.
    [ "$(id -u)" != 0 ] || chown _apt .
    apt-get download -qq "$1" || fail "install $1, then try again"
    dpkg-deb --extract ./*.deb unpacked
    install -D -t "$tools/bin" unpacked/usr/*bin/*
)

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

install_postgresql() {
    install_package "PostgreSQL's tools" postgresql-common
    # Otherwise the server's package makes a cluster, and starts it as a system service.
    $sudo mkdir -p /etc/postgresql-common/createcluster.d
    echo 'create_main_cluster = false' | $sudo tee /etc/postgresql-common/createcluster.d/nilgate.conf >/dev/null
    install_package PostgreSQL postgresql
    $sudo rm /etc/postgresql-common/createcluster.d/nilgate.conf
}

database() {
    # These hold the programs, and no system service.
    need mariadbd mariadb-server-core
    need mariadb mariadb-client-core
    if ! have postgres; then
        ls /usr/lib/postgresql/*/bin/postgres >/dev/null 2>&1 || install_postgresql
        mkdir -p "$tools/bin"
        for programs in /usr/lib/postgresql/*/bin; do
            [ ! -x "$programs/postgres" ] || ln -sf "$programs/postgres" "$programs/initdb" "$tools/bin"
        done
    fi
}

# Usage: python_packages NAME REQUIREMENT... Installs them in .tools/NAME.
python_packages() {
    venv=$tools/$1
    shift
    # The list is written last, so an install that was cut short, or other versions, start afresh.
    [ -x "$venv/bin/python" ] && [ "$(cat "$venv/installed" 2>/dev/null)" = "$*" ] && return
    python3 -c 'import ensurepip, venv' 2>/dev/null || install_package "Python's venv" python3-venv
    echo "Installing $* in $venv"
    python3 -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: "$@"
    echo "$*" >"$venv/installed"
}

twemproxy() {
    have nutcracker && return
    install_package "the YAML library" libyaml-0-2
    # Installed, Debian's package starts a system service.
    unpack nutcracker
}

monitoring() {
    # Installed, Debian's package starts a system service that listens on every address.
    have prometheus || unpack prometheus
    # Up to Debian 12 it comes with the server.
    have promtool || unpack promtool
}

peers() {
    need nginx nginx-light
    [ -f /usr/lib/nginx/modules/ngx_http_lua_module.so ] || install_package "nginx's Lua module" libnginx-mod-http-lua
    [ -f /usr/share/lua/5.1/nginx/redis.lua ] || install_package "its Redis client" lua-nginx-redis
}

lint() {
    cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
    cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
    need shellcheck shellcheck
    python_packages ruff ruff==0.14.0
}

compose() {
    docker info >/dev/null 2>&1 || fail "install and start Docker, then try again"
    docker compose version >/dev/null 2>&1 || need docker-compose docker-compose
}

kubernetes() {
    # Installed, Debian's package starts a system service.
    have docker-registry || unpack docker-registry
    [ -x "$tools/kubernetes/bin/crane" ] && return
    have micromamba || fail "install micromamba, then try again"
    micromamba create --quiet --yes --prefix "$tools/kubernetes" --channel conda-forge \
        kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd kubernetes-helm crane
}

[ $# -gt 0 ] || set -- rust servers
for part; do
    case $part in
    rust) rust ;;
    servers) servers ;;
    browser) have "${NILGATE_CHROMIUM:-chromium}" || install_package Chromium chromium ;;
    database) database ;;
    django)
        python_packages django Django==5.2.20 PyMySQL==1.2.4 djangorestframework==3.18.3 psycopg==3.3.11 \
            psycopg-binary==3.3.11 gunicorn==27.0.1
        ;;
    nginx) need nginx nginx-light ;;
    twemproxy) twemproxy ;;
    monitoring) monitoring ;;
    peers) peers ;;
    lint) lint ;;
    compose) compose ;;
    kubernetes) kubernetes ;;
    *) fail "no part is called $part" ;;
    esac
done

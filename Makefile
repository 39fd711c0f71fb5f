# `make setup` puts Envoy and Redis in .tools/bin when they are not installed already.
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin
# Each test starts servers of its own, so more at once only makes each slower.
export RUST_TEST_THREADS ?= $(shell getconf _NPROCESSORS_ONLN)

SCRIPTS = .ci/run .ci/release envoy/systemd/start $(wildcard .ci/*.sh envoy/container/*)
MODULE_TARGET = wasm32-unknown-unknown

.PHONY: run setup build test lint e2e release-check bench dist examples clean

# The demo. For other ports: make run ARGS='--listen 127.0.0.1:8000 --admin 127.0.0.1:8001'
run: setup
	cargo build --locked
	@exec cargo run --locked --quiet -- demo --policy envoy/policy.json $(ARGS)

setup:
	@.ci/setup.sh

# dist/nilgate and dist/nilgate.wasm
build:
	@.ci/setup.sh rust
	cargo build --locked --release
	mkdir -p dist
	install "$${CARGO_TARGET_DIR:-target}/release/nilgate" dist/nilgate
	dist/nilgate wasm dist/nilgate.wasm

# Every test that needs no Docker.
test: setup
	@.ci/setup.sh browser database django nginx twemproxy monitoring
	cargo test --locked --no-fail-fast $(ARGS)

lint:
	@.ci/setup.sh rust lint
	cargo fmt --all --check
	NILGATE_WASM=/dev/null cargo clippy --locked --all-targets --test compose -- -D warnings
	cargo clippy --locked --package nilgate-filter --lib --examples --target $(MODULE_TARGET) -- -D warnings
	shellcheck $(SCRIPTS)
	.tools/ruff/bin/ruff check --no-cache tests

# The Compose stack, and its faults.
e2e: setup
	@.ci/e2e.sh $(ARGS)

# What a release must pass beyond .ci/run. For some parts only: make release-check ARGS='envoy redis'
release-check:
	@.ci/release $(ARGS)

# For some rows only: make bench ARGS='flood hot'
bench: setup
	@.ci/setup.sh peers browser database django
	cargo bench --locked --bench cost -- $(ARGS)

# The release archive, in dist/.
dist: build
	@.ci/dist.sh

# Regenerates envoy/envoy.yaml, which a test keeps current.
examples:
	NILGATE_UPDATE_EXAMPLES=1 cargo test --locked --test cli examples

clean:
	cargo clean
	rm -rf dist .tools

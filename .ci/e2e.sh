#!/bin/sh
# Builds the image, runs tests/compose against it, and removes it. Arguments choose tests.
set -eu
cd "$(dirname "$0")/.."
.ci/setup.sh compose

export NILGATE_IMAGE="nilgate-e2e:$$"
base=nilgate-stand-in-base:$$ servers=nilgate-stand-in-servers:$$
trap 'docker image rm --force "$NILGATE_IMAGE" "$base" "$servers" >/dev/null 2>&1 || true' EXIT
trap 'exit 130' INT TERM

# Usage: default VARIABLE. The image that the Dockerfile or the Compose file names for it.
default() { sed -En "s/^ARG $1=(.*)/\1/p; s/.*\{$1:-(.*)\}/\1/p" envoy/Dockerfile envoy/docker-compose.yaml; }

pulled() {
    for image; do
        docker image inspect "$image" >/dev/null 2>&1 || docker pull --quiet "$image" || return 1
    done
}

export BASE_IMAGE="${BASE_IMAGE:-$(default BASE_IMAGE)}" ENVOY_IMAGE="${ENVOY_IMAGE:-$(default ENVOY_IMAGE)}"
export REDIS_IMAGE="${REDIS_IMAGE:-$(default REDIS_IMAGE)}" RUST_IMAGE="${RUST_IMAGE:-$(default RUST_IMAGE)}"
export PROMETHEUS_IMAGE="${PROMETHEUS_IMAGE:-$(default PROMETHEUS_IMAGE)}"
if pulled "$BASE_IMAGE" "$ENVOY_IMAGE" "$REDIS_IMAGE" "$PROMETHEUS_IMAGE" "$RUST_IMAGE"; then
    target=source
    used="$BASE_IMAGE, $ENVOY_IMAGE, $REDIS_IMAGE and $PROMETHEUS_IMAGE; nilgate compiled in $RUST_IMAGE"
else
    make build
    .ci/setup.sh monitoring
    .ci/stand-in.sh "$base" "$servers"
    BASE_IMAGE=$base ENVOY_IMAGE=$servers REDIS_IMAGE=$servers PROMETHEUS_IMAGE=$servers
    target=prebuilt
    used="STAND-INS made of this machine's Envoy, Redis and Prometheus, because a pull failed; nilgate from dist/"
fi

echo "Images: $used"
docker build --quiet --file envoy/Dockerfile --target $target --tag "$NILGATE_IMAGE" \
    --build-arg BASE_IMAGE --build-arg ENVOY_IMAGE --build-arg RUST_IMAGE .
# The tests time what they see, so they take turns.
cargo test --locked --test compose -- --test-threads 1 --nocapture "$@"
echo "Images: $used"

#!/bin/sh
# Usage: kubernetes.sh MODULE [COMMAND...]
# Installs the chart in a real API server, and sends the module's image through a real registry, all on loopback.
# No controller runs, so no pod starts. COMMAND runs last, with KUBECONFIG set.
set -eu
cd "$(dirname "$0")/.."
module=$1
shift
.ci/setup.sh kubernetes
PATH=$PWD/.tools/kubernetes/bin:$PWD/.tools/bin:$PATH
chart=envoy/kubernetes/chart

work=$(mktemp -d)
servers=
# shellcheck disable=SC2086 # A list of process IDs.
trap 'kill -9 $servers 2>/dev/null; wait; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
export KUBECONFIG="$work/kubeconfig" KUBECACHEDIR="$work/cache"

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }

start() {
    "$@" >"$work/$1.log" 2>&1 &
    servers="$servers $!"
}

await() {
    for _ in $(seq 300); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.2
    done
    tail -n 20 "$work"/*.log >&2
    return 1
}

start_api_server() {
    etcd=http://127.0.0.1:$(free_port) port=$(free_port) token=$(openssl rand -hex 16)
    start etcd --data-dir "$work/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
        --listen-peer-urls "http://127.0.0.1:$(free_port)"
    openssl genrsa -out "$work/accounts.key" 2048 2>/dev/null
    echo "$token,admin,admin,system:masters" >"$work/tokens"
    start kube-apiserver --etcd-servers "$etcd" --cert-dir "$work" --secure-port "$port" --bind-address 127.0.0.1 \
        --advertise-address 127.0.0.1 --endpoint-reconciler-type none --token-auth-file "$work/tokens" \
        --service-account-key-file "$work/accounts.key" --service-account-signing-key-file "$work/accounts.key" \
        --service-account-issuer https://127.0.0.1 --service-cluster-ip-range 10.96.0.0/16 \
        --disable-admission-plugins ServiceAccount
    {
        kubectl config set-cluster own --server "https://127.0.0.1:$port" --certificate-authority "$work/apiserver.crt"
        kubectl config set-credentials own --token "$token"
        kubectl config set-context own --cluster own --user own
        kubectl config use-context own
    } >/dev/null
    await kubectl get --raw /readyz
}

try_chart() {
    set -- --set image=registry.example/nilgate:test
    with_more="--set-file sync.policy=envoy/policy.json --set sync.databaseSecret=database --set redis.existingSecret=redis"
    # shellcheck disable=SC2086 # A list of flags.
    helm lint --strict --quiet "$chart" "$@" $with_more --set monitoring.enabled=true
    # The namespace refuses a pod that is not locked down, and warns of a Deployment that would make one.
    kubectl create namespace gateway
    kubectl label namespace gateway pod-security.kubernetes.io/warn=restricted
    helm install nilgate "$chart" --namespace gateway "$@" 2>"$work/warnings"
    secret() { kubectl get secret nilgate --namespace gateway --output 'jsonpath={.data}'; }
    first=$(secret)
    # shellcheck disable=SC2086
    helm upgrade nilgate "$chart" --namespace gateway "$@" $with_more 2>>"$work/warnings"
    [ "$(secret)" = "$first" ] || { echo "error: an upgrade changed the secrets" >&2 && return 1; }
    if grep PodSecurity "$work/warnings"; then return 1; fi
    kubectl get deployment/nilgate deployment/nilgate-sync poddisruptionbudget/nilgate networkpolicy/nilgate --namespace gateway
}

try_image() {
    registry=127.0.0.1:$(free_port)
    echo "{version: 0.1, storage: {inmemory: {}}, http: {addr: '$registry'}}" >"$work/registry.yml"
    start docker-registry serve "$work/registry.yml"
    .ci/image.sh "$module" "$work/image"
    await crane catalog "$registry"
    crane push "$work/image" "$registry/nilgate-module:test"
    crane validate --remote "$registry/nilgate-module:test"
    crane export "$registry/nilgate-module:test" - | tar -xO plugin.wasm | cmp - "$module"
}

start_api_server
try_chart
try_image
"$@"

# Checked against Istio 1.30's schema. Not run on a cluster.
# With no `limiter`, each gateway pod counts by itself. docs/deploy.md says how to share the counts.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: nilgate
  namespace: istio-system
spec:
  selector:
    matchLabels:
      istio: ingressgateway
  # docker build -f envoy/Dockerfile --target module
  url: oci://registry.example.com/nilgate-module:0.1.0
  # After Istio's authentication and authorization.
  phase: STATS
  failStrategy: FAIL_RELOAD
  vmConfig:
    env:
      # Set it on the gateway's container, from a Secret.
      - name: NILGATE_SECRET
        valueFrom: HOST
  pluginConfig:
    version: 1
    secrets:
      - env: NILGATE_SECRET
    routes:
      - name: content
        match: {methods: [GET], path: "/content/{id}"}
        id: {from: "path:id", format: uuidv7}
        empty: {status: [404], tag: {after: 3, for: 10m}}
      - name: login
        match: {methods: [POST], path: /login}
        limits:
          - {name: per-ip, key: [ip], limit: 5, window: 1m}

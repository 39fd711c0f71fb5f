# Checked against Envoy Gateway 1.9's schema. Not run on a cluster.
# With no `limiter`, each Envoy pod counts by itself. docs/deploy.md says how to share the counts.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: nilgate
spec:
  targetRefs:
    - group: gateway.networking.k8s.io
      kind: Gateway
      name: eg
  wasm:
    - name: nilgate
      code:
        type: Image
        image:
          # docker build -f envoy/Dockerfile --target module
          url: registry.example.com/nilgate-module:0.1.0
      env:
        # Set it on Envoy's container, from a Secret, in the EnvoyProxy resource.
        hostKeys: [NILGATE_SECRET]
      config:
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

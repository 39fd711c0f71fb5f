# Install it in the namespace of the gateway's Envoy pods, which read its Secret.

# The image that `docker build -f envoy/Dockerfile` makes. Required.
image: ""
imagePullSecrets: []
replicas: 2
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 512Mi}
# More flags for `nilgate limiter`, such as --sentinel=NAME.
flags: []

# A Secret of your own, with the keys that docs/kubernetes.md lists. With none, the values are generated once and kept.
# Give one to a tool that renders the chart without the cluster, such as Argo CD, or they change at each sync.
existingSecret: ""

redis:
  # A Secret whose key `url` names your Redis. With none, the chart runs a small one that saves nothing.
  existingSecret: ""
  image: redis:8
  maxMemory: 256mb
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

# The gateways' Envoy pods in this namespace. Only they, and `networkPolicy.from`, reach the limiter.
gateways:
  envoy-gateway:
    pods:
      matchLabels: {app.kubernetes.io/managed-by: envoy-gateway, app.kubernetes.io/component: proxy}
    metricsPort: metrics
  istio:
    pods:
      matchExpressions:
        - {key: gateway.networking.k8s.io/gateway-name, operator: Exists}
    metricsPort: http-envoy-prom

networkPolicy:
  enabled: true
  # Other peers, such as Prometheus and the applications that publish IDs.
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

sync:
  # The policy's text, to run `nilgate ids sync` on the tables that it names: --set-file sync.policy=policy.yaml
  policy: ""
  # A Secret whose key `url` names the database.
  databaseSecret: ""
  flags: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

monitoring:
  # Needs the Prometheus Operator's resources.
  enabled: false
  # The labels by which your Prometheus picks monitors and rules.
  labels: {}

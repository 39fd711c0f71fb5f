# Two Envoys, two limiters, Redis and the demo origin, on http://127.0.0.1:10000 and :10001.
#   docker compose up --build
# With a six-node Redis Cluster in place of the one Redis:
#   REDIS_HOSTS="redis-1 redis-2 redis-3" docker compose --profile cluster up --build
# With Prometheus on :9090 and the Grafana board on :3000:
#   docker compose --profile monitoring up --build

x-confined: &confined
  user: "10001:10001"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["secrets:/var/lib/nilgate:ro"]
  depends_on:
    secrets: {condition: service_completed_successfully}

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 12

x-nilgate: &nilgate
  <<: *confined
  image: ${NILGATE_IMAGE:-nilgate:local}
  pull_policy: never
  entrypoint: [with-secrets, nilgate]

x-envoy: &envoy
  <<: *nilgate
  # The ports below are on loopback. With a proxy in front of them, name it in NILGATE_FLAGS.
  entrypoint: [with-secrets, direct-by-default, nilgate]
  command: >-
    run --policy /etc/nilgate/policy.json --upstream ${UPSTREAM:-origin:8080}
    --listen 0.0.0.0:10000 --admin 0.0.0.0:9901 --workers 2
    --limiter limiter-1:8470 --limiter limiter-2:8470 ${NILGATE_FLAGS:-}
  # The folder and not the file, so that a save by rename is seen.
  volumes: ["secrets:/var/lib/nilgate:ro", "${POLICY_DIR:-.}:/etc/nilgate:ro"]
  networks: [default, counting]
  healthcheck: {<<: *health, test: [CMD, probe, "9901", /ready]}
  depends_on:
    limiter-1: {condition: service_started}
    limiter-2: {condition: service_started}
    origin: {condition: service_started}

x-limiter: &limiter
  <<: *nilgate
  command: limiter --listen 0.0.0.0:8470
  environment:
    REDIS_HOSTS: ${REDIS_HOSTS:-redis}
  networks: [counting]
  healthcheck: {<<: *health, test: [CMD, probe, "8470", /readyz]}

x-redis: &redis
  <<: *confined
  image: ${REDIS_IMAGE:-redis:8}
  working_dir: /tmp
  entrypoint:
    - sh
    - -c
    - >-
      password=$$(cat /var/lib/nilgate/REDIS_PASSWORD) &&
      exec redis-server --requirepass "$$password" --masterauth "$$password"
      --save '' --maxmemory 256mb --maxmemory-policy volatile-ttl "$$@"
    - redis
  command: [--cluster-enabled, "no"]
  networks: [counting]
  healthcheck:
    <<: *health
    test: REDISCLI_AUTH=$$(cat /var/lib/nilgate/REDIS_PASSWORD) redis-cli ping | grep -q PONG

x-cluster-node: &cluster-node
  <<: *redis
  profiles: [cluster]
  # Without the last setting, one lost shard stops them all.
  command: >-
    --cluster-enabled yes --cluster-node-timeout 3000 --repl-diskless-sync-delay 0
    --cluster-require-full-coverage no

x-monitor: &monitor
  profiles: [monitoring]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Builds the image, and makes the secrets on the first start.
  secrets:
    <<: *nilgate
    pull_policy: build
    build:
      context: ..
      dockerfile: envoy/Dockerfile
      target: ${NILGATE_TARGET:-source}
      args: [BASE_IMAGE, ENVOY_IMAGE, RUST_IMAGE]
    entrypoint: [make-secrets, NILGATE_TOKEN, NILGATE_ADMIN_TOKEN, NILGATE_SECRET, REDIS_PASSWORD]
    volumes: ["secrets:/var/lib/nilgate"]
    network_mode: none
    depends_on: {}

  envoy-1:
    <<: *envoy
    ports: ["127.0.0.1:${ENVOY_1_PORT:-10000}:10000", "127.0.0.1:${ADMIN_1_PORT:-9901}:9901"]
  envoy-2:
    <<: *envoy
    ports: ["127.0.0.1:${ENVOY_2_PORT:-10001}:10000", "127.0.0.1:${ADMIN_2_PORT:-9902}:9901"]

  limiter-1: *limiter
  limiter-2: *limiter

  origin:
    <<: *nilgate
    entrypoint: [nilgate, demo-origin, --listen, "0.0.0.0:8080"]
    volumes: []
    healthcheck: {<<: *health, test: [CMD, probe, "8080", /stats]}

  redis: *redis

  redis-1: *cluster-node
  redis-2: *cluster-node
  redis-3: *cluster-node
  redis-4: *cluster-node
  redis-5: *cluster-node
  redis-6: *cluster-node

  # Joins the six into three shards with a replica each, unless they are joined already.
  redis-join:
    <<: *cluster-node
    entrypoint: [sh, -c]
    command:
      - >-
        export REDISCLI_AUTH=$$(cat /var/lib/nilgate/REDIS_PASSWORD);
        redis-cli -h redis-1 cluster info | grep -q slots_assigned:16384 ||
        redis-cli --cluster create --cluster-yes --cluster-replicas 1
        redis-1:6379 redis-2:6379 redis-3:6379 redis-4:6379 redis-5:6379 redis-6:6379
    healthcheck: {disable: true}
    depends_on:
      redis-1: {condition: service_healthy}
      redis-2: {condition: service_healthy}
      redis-3: {condition: service_healthy}
      redis-4: {condition: service_healthy}
      redis-5: {condition: service_healthy}
      redis-6: {condition: service_healthy}

  prometheus:
    <<: *monitor
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    # In each of these images, the user that owns the data's folder.
    user: "65534:65534"
    working_dir: /prometheus
    entrypoint: [prometheus, --config.file=/etc/nilgate/prometheus.yml, --storage.tsdb.path=/prometheus]
    command: [--storage.tsdb.retention.size=1GB]
    volumes: ["./monitoring:/etc/nilgate:ro", "metrics:/prometheus"]
    networks: [counting, monitoring]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    healthcheck: {<<: *health, test: [CMD, promtool, query, instant, "http://127.0.0.1:9090", "1"]}

  grafana:
    <<: *monitor
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.4.0}
    user: "472:472"
    environment:
      # Anyone on this machine may look. Nobody can sign in, so there is no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/nilgate/board.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./monitoring:/etc/nilgate:ro
      - ./monitoring/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./monitoring/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
    networks: [monitoring]
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    healthcheck: {<<: *health, test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]}

networks:
  # No way in or out: only the Envoys and Prometheus reach the limiters and Redis.
  counting: {internal: true}
  # Grafana reaches Prometheus alone, and not the Envoys.
  monitoring: {}

volumes:
  secrets:
  metrics:

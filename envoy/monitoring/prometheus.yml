# For the Compose stack. Elsewhere, change the targets. The rules and the board take any names for the jobs.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: nilgate-envoy
    metrics_path: /stats/prometheus
    static_configs:
      - targets: ["envoy-1:9901", "envoy-2:9901"]

  - job_name: nilgate-limiter
    # Keeps the policy's `namespace` where service discovery has a label of that name, as in Kubernetes.
    honor_labels: true
    static_configs:
      - targets: ["limiter-1:8470", "limiter-2:8470"]

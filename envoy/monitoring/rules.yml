# nilgate's alerts. docs/metrics.md has a runbook for each. Scrape at least every 30 s.
groups:
  - name: nilgate-traffic
    rules:
      # The limiters repeat the Envoys' counts under the same name. Only an Envoy has nilgate_outage.
      - record: job_route_outcome:nilgate_decisions:rate2m
        expr: |
          sum by (job, route, outcome) (rate(nilgate_decisions_total[2m]) and on (job, instance) nilgate_outage)

      # A request has exactly one of these outcomes, and any number of the others.
      - record: job_route:nilgate_requests:rate2m
        expr: |
          sum by (job, route) (job_route_outcome:nilgate_decisions:rate2m{outcome=~"passed|refused|challenged|dropped"})

      - record: job_route:nilgate_stopped:rate2m
        expr: |
          sum by (job, route) (job_route_outcome:nilgate_decisions:rate2m{outcome=~"refused|challenged|dropped"})

      - alert: NilgateManyRefusals
        expr: |
          (job_route:nilgate_stopped:rate2m > 1) / job_route:nilgate_requests:rate2m > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests on route {{ $labels.route }} are stopped."
          runbook: docs/metrics.md#nilgatemanyrefusals

      - alert: NilgateEmptyResults
        expr: |
          job_route_outcome:nilgate_decisions:rate2m{outcome="empty"}
            / ignoring (outcome) (job_route_outcome:nilgate_decisions:rate2m{outcome="passed"} > 1) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of what passes on route {{ $labels.route }} finds nothing."
          runbook: docs/metrics.md#nilgateemptyresults

      - alert: NilgateAnomaly
        expr: max by (job, route, sign) (nilgate_anomaly) == 1
        labels: {severity: info}
        annotations:
          summary: "Route {{ $labels.route }} has unusual {{ $labels.sign }} for this hour."
          runbook: docs/metrics.md#nilgateanomaly

  - name: nilgate-counting
    rules:
      - alert: NilgateOutage
        expr: count by (job) (nilgate_outage == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the Envoys cannot get verdicts, so on_failure applies."
          runbook: docs/metrics.md#nilgateoutage

      - alert: NilgateFallback
        expr: |
          sum by (job) (job_route_outcome:nilgate_decisions:rate2m{outcome="no_verdict"})
            / sum by (job) (job_route:nilgate_requests:rate2m) > 0.01
          unless on (job) min_over_time(nilgate_outage[1m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get no verdict, so on_failure applies."
          runbook: docs/metrics.md#nilgatefallback

      # Half of the default limiter.timeout.
      - alert: NilgateLimiterSlow
        expr: histogram_quantile(0.99, rate(nilgate_limiter_batch_seconds_bucket[2m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One batch in 100 takes {{ $labels.instance }} over {{ $value | humanizeDuration }}."
          runbook: docs/metrics.md#nilgatelimiterslow

      - alert: NilgateRedisDown
        expr: count by (job) (nilgate_limiter_redis_up == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the limiters cannot use Redis, or one of its shards."
          runbook: docs/metrics.md#nilgateredisdown

      # A full Redis frees a little as keys expire, so the gauge comes and goes.
      - alert: NilgateRedisFull
        expr: max by (job) (max_over_time(nilgate_limiter_redis_full[2m])) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Redis is out of memory, and refuses new counts."
          runbook: docs/metrics.md#nilgateredisfull

      # Every limiter counts the same evictions.
      - alert: NilgateRedisEvicting
        expr: max by (job) (increase(nilgate_limiter_redis_evicted_keys_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Redis is out of memory, and forgets counts to make room."
          runbook: docs/metrics.md#nilgateredisevicting

  # Every limiter reports on every index, so each rule takes one view of it.
  - name: nilgate-indexes
    rules:
      - alert: NilgateIndexIncomplete
        expr: min by (job, namespace, index) (nilgate_index_whole_ratio) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of index {{ $labels.index }} can answer."
          runbook: docs/metrics.md#nilgateindexincomplete

      - alert: NilgateIndexStale
        expr: min by (job, namespace, index) (nilgate_index_watermark_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The watermark of index {{ $labels.index }} is {{ $value | humanizeDuration }} behind."
          runbook: docs/metrics.md#nilgateindexstale

      - alert: NilgateIndexOverfull
        expr: max by (job, namespace, index) (nilgate_index_fill_ratio) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Index {{ $labels.index }} holds {{ $value | humanizePercentage }} of its capacity."
          runbook: docs/metrics.md#nilgateindexoverfull

      - alert: NilgateFollowerAway
        expr: max by (job, namespace, index) (nilgate_index_following) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nothing follows the table of index {{ $labels.index }}."
          runbook: docs/metrics.md#nilgatefolloweraway

      - alert: NilgateIndexMended
        expr: max by (job, namespace, index) (increase(nilgate_index_mended_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Index {{ $labels.index }} lacked IDs that its table has."
          runbook: docs/metrics.md#nilgateindexmended

  - name: nilgate-envoys
    rules:
      # The filter's counters appear with their first count, which `increase` misses. `unless` finds it.
      - alert: NilgateWronglyAbsent
        expr: |
          count by (job, route, gate) (
            (
              increase(nilgate_decisions_total{outcome="wrongly_absent"}[15m]) > 0
              or nilgate_decisions_total{outcome="wrongly_absent"}
                unless last_over_time(nilgate_decisions_total{outcome="wrongly_absent"}[1h] offset 15m)
            )
            and on (job, instance) nilgate_outage
          )
        labels: {severity: warning}
        annotations:
          summary: "Gate {{ $labels.gate }} on route {{ $labels.route }} would refuse something that exists."
          runbook: docs/metrics.md#nilgatewronglyabsent

      - alert: NilgateMisconfigured
        expr: |
          count by (job, event) (
            increase(nilgate_events_total{event=~"bad_.*|body_.*|private_addresses"}[15m]) > 0
            or nilgate_events_total{event=~"bad_.*|body_.*|private_addresses"}
              unless last_over_time(nilgate_events_total[1h] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "The filter reports {{ $labels.event }}, which Envoy's log explains."
          runbook: docs/metrics.md#nilgatemisconfigured

      # Envoy names these after the filter's two entries.
      - alert: NilgateModuleRestarted
        expr: |
          increase(envoy_wasm_nilgate_vm_reload_success[15m]) > 0
          or increase(envoy_wasm_nilgate_vm_reload_failure[15m]) > 0
          or increase(envoy_wasm_nilgate_body_vm_reload_success[15m]) > 0
          or increase(envoy_wasm_nilgate_body_vm_reload_failure[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The module trapped in {{ $labels.instance }}, and requests failed."
          runbook: docs/metrics.md#nilgatemodulerestarted

      - alert: NilgateUnprotected
        expr: nilgate_unprotected == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lets every request by unchecked."
          runbook: docs/metrics.md#nilgateunprotected

      - alert: NilgateListStale
        expr: sum by (instance) (increase(nilgate_events_total{event=~"list_stale|list_missing"}[2m])) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a list that is out of date, or has never loaded."
          runbook: docs/metrics.md#nilgateliststale

      - alert: NilgatePolicyRejected
        expr: |
          increase(envoy_extension_config_discovery_http_filter_nilgate_config_fail[15m]) > 0
          or increase(envoy_extension_config_discovery_http_filter_nilgate_body_config_fail[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a new policy, and serves on with the last."
          runbook: docs/metrics.md#nilgatepolicyrejected

      # The other alerts fall silent about a target that does not answer.
      - alert: NilgateTargetDown
        expr: |
          up == 0 and on (job, instance)
            (last_over_time(nilgate_outage[1d]) or last_over_time(nilgate_limiter_redis_up[1d]))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."
          runbook: docs/metrics.md#nilgatetargetdown

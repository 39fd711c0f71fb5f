# For `promtool test rules`. Each alert has a case that fires it, and a near miss. A sample is a minute.
rule_files: [../../../envoy/monitoring/rules.yml]
evaluation_interval: 1m

tests:
  - name: a request counts once, whoever reports it and whatever else it earns
    interval: 1m
    input_series:
      - {series: 'nilgate_outage{job="pods", instance="e1", namespace="edge"}', values: 0x20}
      - {series: 'nilgate_outage{job="pods", instance="e2", namespace="edge"}', values: 0x20}
      - {series: 'nilgate_decisions_total{job="pods", instance="e1", namespace="edge", route="login", gate="-", outcome="passed"}', values: 0+240x20}
      - {series: 'nilgate_decisions_total{job="pods", instance="e2", namespace="edge", route="login", gate="-", outcome="passed"}', values: 0+120x20}
      - {series: 'nilgate_decisions_total{job="pods", instance="e1", namespace="edge", route="login", gate="a", outcome="refused"}', values: 0+120x20}
      - {series: 'nilgate_decisions_total{job="pods", instance="e2", namespace="edge", route="login", gate="b", outcome="challenged"}', values: 0+60x20}
      - {series: 'nilgate_decisions_total{job="pods", instance="e2", namespace="edge", route="login", gate="c", outcome="dropped"}', values: 0+60x20}
      - {series: 'nilgate_decisions_total{job="pods", instance="e1", namespace="edge", route="login", gate="d", outcome="shadow_refused"}', values: 0+120x20}
      - {series: 'nilgate_decisions_total{job="pods", instance="e1", namespace="edge", route="login", gate="a", outcome="warned"}', values: 0+120x20}
      - {series: 'nilgate_decisions_total{job="pods", instance="l1", namespace="shop", route="login", gate="-", outcome="passed"}', values: 0+360x20}
      - {series: 'nilgate_decisions_total{job="pods", instance="l1", namespace="shop", route="login", gate="a", outcome="refused"}', values: 0+120x20}
    promql_expr_test:
      - expr: job_route:nilgate_requests:rate2m
        eval_time: 5m
        exp_samples: [{labels: 'job_route:nilgate_requests:rate2m{job="pods", route="login"}', value: 10}]
    alert_rule_test:
      - {alertname: NilgateManyRefusals, eval_time: 9m}
      - alertname: NilgateManyRefusals
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: pods, route: login}
            exp_annotations:
              summary: 40% of the requests on route login are stopped.
              runbook: docs/metrics.md#nilgatemanyrefusals

  - name: a small share, a quiet route and a short burst are no sustained refusals
    interval: 1m
    input_series:
      - {series: 'nilgate_outage{job="e", instance="e1"}', values: 0x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="busy", outcome="passed"}', values: 0+810x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="busy", outcome="refused"}', values: 0+190x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="quiet", outcome="refused"}', values: 0+30x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="burst", outcome="refused"}', values: 0+60000x5 300000x14}
    alert_rule_test:
      - {alertname: NilgateManyRefusals, eval_time: 12m}

  - name: a route on which nothing passes, across a restart of Envoy
    interval: 1m
    input_series:
      - {series: 'nilgate_outage{job="e", instance="e1"}', values: 0x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="sms", outcome="refused"}', values: 0+600x5 600+600x14}
    alert_rule_test:
      - alertname: NilgateManyRefusals
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: e, route: sms}
            exp_annotations:
              summary: 100% of the requests on route sms are stopped.
              runbook: docs/metrics.md#nilgatemanyrefusals

  - name: empty results are a share of what passed, which refusals do not dilute
    interval: 1m
    input_series:
      - {series: 'nilgate_outage{job="e", instance="e1"}', values: 0x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="over", outcome="passed"}', values: 0+1000x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="over", outcome="refused"}', values: 0+9000x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="over", outcome="empty"}', values: 0+21x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="under", outcome="passed"}', values: 0+1000x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="under", outcome="empty"}', values: 0+19x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="quiet", outcome="passed"}', values: 0+10x20}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="quiet", outcome="empty"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: NilgateEmptyResults, eval_time: 9m}
      - alertname: NilgateEmptyResults
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: e, route: over}
            exp_annotations:
              summary: 2.1% of what passes on route over finds nothing.
              runbook: docs/metrics.md#nilgateemptyresults

  - name: an anomaly is one alert for all Envoys
    interval: 1m
    input_series:
      - {series: 'nilgate_anomaly{job="e", instance="e1", route="search", sign="traffic"}', values: 0 1 0}
      - {series: 'nilgate_anomaly{job="e", instance="e2", route="search", sign="traffic"}', values: 0 1 0}
    alert_rule_test:
      - alertname: NilgateAnomaly
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: info, job: e, route: search, sign: traffic}
            exp_annotations:
              summary: Route search has unusual traffic for this hour.
              runbook: docs/metrics.md#nilgateanomaly
      - {alertname: NilgateAnomaly, eval_time: 2m}

  - name: an outage is one alert, and a blip none
    interval: 1m
    input_series:
      - {series: 'nilgate_outage{job="e", instance="e1"}', values: 0 1 0 1x12}
      - {series: 'nilgate_outage{job="e", instance="e2"}', values: 0 1 0 1x12}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="-", outcome="passed"}', values: 0+600x15}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="-", outcome="no_verdict"}', values: 0 0 0 0+600x12}
    alert_rule_test:
      - {alertname: NilgateOutage, eval_time: 1m}
      - {alertname: NilgateOutage, eval_time: 2m}
      - alertname: NilgateOutage
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: e}
            exp_annotations:
              summary: 2 of the Envoys cannot get verdicts, so on_failure applies.
              runbook: docs/metrics.md#nilgateoutage
      - {alertname: NilgateFallback, eval_time: 14m}

  - name: a lost shard opens no breaker, and still alerts
    interval: 1m
    input_series:
      - {series: 'nilgate_outage{job="lost", instance="e1"}', values: 0x10}
      - {series: 'nilgate_decisions_total{job="lost", instance="e1", route="-", outcome="passed"}', values: 0+600x10}
      - {series: 'nilgate_decisions_total{job="lost", instance="e1", route="-", outcome="no_verdict"}', values: 0+150x10}
      - {series: 'nilgate_outage{job="fine", instance="e2"}', values: 0x10}
      - {series: 'nilgate_decisions_total{job="fine", instance="e2", route="-", outcome="passed"}', values: 0+600x10}
      - {series: 'nilgate_decisions_total{job="fine", instance="e2", route="-", outcome="no_verdict"}', values: 0+5x10}
    alert_rule_test:
      - {alertname: NilgateFallback, eval_time: 4m}
      - alertname: NilgateFallback
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: lost}
            exp_annotations:
              summary: 25% of requests get no verdict, so on_failure applies.
              runbook: docs/metrics.md#nilgatefallback

  - name: one slow limiter is not hidden by a quick or an idle one
    interval: 1m
    input_series:
      - {series: 'nilgate_limiter_batch_seconds_bucket{instance="slow", le="0.064"}', values: 0+98x10}
      - {series: 'nilgate_limiter_batch_seconds_bucket{instance="slow", le="0.128"}', values: 0+100x10}
      - {series: 'nilgate_limiter_batch_seconds_bucket{instance="slow", le="+Inf"}', values: 0+100x10}
      - {series: 'nilgate_limiter_batch_seconds_bucket{instance="quick", le="0.032"}', values: 0+9950x10}
      - {series: 'nilgate_limiter_batch_seconds_bucket{instance="quick", le="0.128"}', values: 0+10000x10}
      - {series: 'nilgate_limiter_batch_seconds_bucket{instance="quick", le="+Inf"}', values: 0+10000x10}
      - {series: 'nilgate_limiter_batch_seconds_bucket{instance="idle", le="0.128"}', values: 7x10}
      - {series: 'nilgate_limiter_batch_seconds_bucket{instance="idle", le="+Inf"}', values: 7x10}
    alert_rule_test:
      - {alertname: NilgateLimiterSlow, eval_time: 4m}
      - alertname: NilgateLimiterSlow
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: slow}
            exp_annotations:
              summary: One batch in 100 takes slow over 96ms.
              runbook: docs/metrics.md#nilgatelimiterslow

  - name: Redis is down for longer than a failover, or keeps filling up
    interval: 1m
    input_series:
      - {series: 'nilgate_limiter_redis_up{job="l", instance="l1"}', values: 1 0 1 0 0}
      - {series: 'nilgate_limiter_redis_up{job="l", instance="l2"}', values: 1 0 1 1 1}
      - {series: 'nilgate_limiter_redis_full{job="l", instance="l1"}', values: 1 0 0 0 0 1 0 1 0 1}
    alert_rule_test:
      - {alertname: NilgateRedisDown, eval_time: 1m}
      - alertname: NilgateRedisDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: l}
            exp_annotations:
              summary: 1 of the limiters cannot use Redis, or one of its shards.
              runbook: docs/metrics.md#nilgateredisdown
      - {alertname: NilgateRedisFull, eval_time: 3m}
      - alertname: NilgateRedisFull
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, job: l}
            exp_annotations:
              summary: Redis is out of memory, and refuses new counts.
              runbook: docs/metrics.md#nilgateredisfull

  - name: evictions are one alert for all limiters, and a limiter's restart is none
    interval: 1m
    input_series:
      - {series: 'nilgate_limiter_redis_evicted_keys_total{job="l", instance="l1"}', values: 0 0 0 90x12}
      - {series: 'nilgate_limiter_redis_evicted_keys_total{job="l", instance="l2"}', values: 7 7 7 97x7 0x4}
    alert_rule_test:
      - {alertname: NilgateRedisEvicting, eval_time: 2m}
      - alertname: NilgateRedisEvicting
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: l}
            exp_annotations:
              summary: Redis is out of memory, and forgets counts to make room.
              runbook: docs/metrics.md#nilgateredisevicting
      - {alertname: NilgateRedisEvicting, eval_time: 12m}

  - name: an index in trouble is one alert for all limiters
    interval: 1m
    input_series:
      - {series: 'nilgate_index_whole_ratio{job="l", instance="l1", namespace="shop", index="bad"}', values: 0.75x10}
      - {series: 'nilgate_index_whole_ratio{job="l", instance="l2", namespace="shop", index="bad"}', values: 0.75x10}
      - {series: 'nilgate_index_whole_ratio{job="l", instance="l1", namespace="shop", index="good"}', values: 1x10}
      - {series: 'nilgate_index_fill_ratio{job="l", instance="l1", namespace="shop", index="bad"}', values: 1.25x10}
      - {series: 'nilgate_index_fill_ratio{job="l", instance="l2", namespace="shop", index="bad"}', values: 1.25x10}
      - {series: 'nilgate_index_fill_ratio{job="l", instance="l1", namespace="shop", index="good"}', values: 0.99x10}
      - {series: 'nilgate_index_watermark_age_seconds{job="l", instance="l1", namespace="shop", index="bad"}', values: 960+60x10}
      - {series: 'nilgate_index_watermark_age_seconds{job="l", instance="l2", namespace="shop", index="bad"}', values: 960+60x10}
      - {series: 'nilgate_index_watermark_age_seconds{job="l", instance="l1", namespace="shop", index="good"}', values: 20x10}
      # A limiter that is cut off from Redis has an old view.
      - {series: 'nilgate_index_watermark_age_seconds{job="l", instance="l2", namespace="shop", index="good"}', values: 960+60x10}
    alert_rule_test:
      - {alertname: NilgateIndexIncomplete, eval_time: 4m}
      - alertname: NilgateIndexIncomplete
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: l, namespace: shop, index: bad}
            exp_annotations:
              summary: Only 75% of index bad can answer.
              runbook: docs/metrics.md#nilgateindexincomplete
      - alertname: NilgateIndexStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: l, namespace: shop, index: bad}
            exp_annotations:
              summary: The watermark of index bad is 22m 0s behind.
              runbook: docs/metrics.md#nilgateindexstale
      - alertname: NilgateIndexOverfull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: l, namespace: shop, index: bad}
            exp_annotations:
              summary: Index bad holds 125% of its capacity.
              runbook: docs/metrics.md#nilgateindexoverfull

  - name: a follower that stays away alerts, and so does an ID that it had missed
    interval: 1m
    input_series:
      - {series: 'nilgate_index_following{job="l", instance="l1", namespace="shop", index="bad"}', values: 1 0 1 0x20}
      - {series: 'nilgate_index_mended_total{job="l", instance="l1", namespace="shop", index="bad"}', values: 3x4 4x30}
    alert_rule_test:
      - {alertname: NilgateFollowerAway, eval_time: 7m}
      - alertname: NilgateFollowerAway
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, job: l, namespace: shop, index: bad}
            exp_annotations:
              summary: Nothing follows the table of index bad.
              runbook: docs/metrics.md#nilgatefolloweraway
      - {alertname: NilgateIndexMended, eval_time: 4m}
      - alertname: NilgateIndexMended
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: l, namespace: shop, index: bad}
            exp_annotations:
              summary: Index bad lacked IDs that its table has.
              runbook: docs/metrics.md#nilgateindexmended
      - {alertname: NilgateIndexMended, eval_time: 25m}

  - name: a counter's first count alerts, as does a later one, and a gap in the scrapes does not
    interval: 1m
    input_series:
      - {series: 'nilgate_outage{job="e", instance="e1"}', values: 0x60}
      - {series: 'nilgate_decisions_total{job="e", instance="e1", route="content", gate="shadow_index", outcome="wrongly_absent"}', values: _ _ 1x18 stale _x9 1x19 2x9}
      - {series: 'nilgate_decisions_total{job="l", instance="l1", route="content", gate="shadow_index", outcome="wrongly_absent"}', values: _ _ 1x48 2x9}
      - {series: 'nilgate_events_total{job="e", instance="e1", event="private_addresses"}', values: _ _ 1x18 stale _x9 1x19 2x9}
      - {series: 'nilgate_events_total{job="e", instance="e1", event="batch"}', values: _ _ 1+600x58}
    alert_rule_test:
      - alertname: NilgateWronglyAbsent
        eval_time: 2m
        exp_alerts: &wrongly-absent
          - exp_labels: {severity: warning, job: e, route: content, gate: shadow_index}
            exp_annotations:
              summary: Gate shadow_index on route content would refuse something that exists.
              runbook: docs/metrics.md#nilgatewronglyabsent
      - {alertname: NilgateWronglyAbsent, eval_time: 19m}
      - {alertname: NilgateWronglyAbsent, eval_time: 40m}
      - {alertname: NilgateWronglyAbsent, eval_time: 55m, exp_alerts: *wrongly-absent}
      - alertname: NilgateMisconfigured
        eval_time: 2m
        exp_alerts: &misconfigured
          - exp_labels: {severity: warning, job: e, event: private_addresses}
            exp_annotations:
              summary: The filter reports private_addresses, which Envoy's log explains.
              runbook: docs/metrics.md#nilgatemisconfigured
      - {alertname: NilgateMisconfigured, eval_time: 19m}
      - {alertname: NilgateMisconfigured, eval_time: 40m}
      - {alertname: NilgateMisconfigured, eval_time: 55m, exp_alerts: *misconfigured}

  - name: a trap or a refused policy in either entry is one alert for that Envoy
    interval: 1m
    input_series:
      - {series: 'envoy_wasm_nilgate_vm_reload_success{instance="both"}', values: 0 0 1x20}
      - {series: 'envoy_wasm_nilgate_body_vm_reload_success{instance="both"}', values: 0 0 1x20}
      - {series: 'envoy_wasm_nilgate_vm_reload_success{instance="body"}', values: 0x22}
      - {series: 'envoy_wasm_nilgate_body_vm_reload_failure{instance="body"}', values: 0 0 1x20}
      - {series: 'envoy_wasm_nilgate_vm_reload_success{instance="restarted"}', values: 3 3 0x20}
      - {series: 'envoy_extension_config_discovery_http_filter_nilgate_config_fail{instance="both"}', values: 0 0 1x20}
      - {series: 'envoy_extension_config_discovery_http_filter_nilgate_body_config_fail{instance="both"}', values: 0 0 1x20}
    alert_rule_test:
      - {alertname: NilgateModuleRestarted, eval_time: 1m}
      - alertname: NilgateModuleRestarted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: both}
            exp_annotations:
              summary: The module trapped in both, and requests failed.
              runbook: docs/metrics.md#nilgatemodulerestarted
          - exp_labels: {severity: critical, instance: body}
            exp_annotations:
              summary: The module trapped in body, and requests failed.
              runbook: docs/metrics.md#nilgatemodulerestarted
      - {alertname: NilgateModuleRestarted, eval_time: 20m}
      - alertname: NilgatePolicyRejected
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: both}
            exp_annotations:
              summary: both refused a new policy, and serves on with the last.
              runbook: docs/metrics.md#nilgatepolicyrejected
      - {alertname: NilgatePolicyRejected, eval_time: 20m}

  - name: a bad policy that fails open
    interval: 1m
    input_series:
      - {series: 'nilgate_unprotected{instance="bad"}', values: 0 1x5 0x5}
      - {series: 'nilgate_unprotected{instance="good"}', values: 0x12}
    alert_rule_test:
      - alertname: NilgateUnprotected
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: bad lets every request by unchecked.
              runbook: docs/metrics.md#nilgateunprotected
      - {alertname: NilgateUnprotected, eval_time: 9m}

  - name: a list that cannot be refreshed
    interval: 1m
    input_series:
      - {series: 'nilgate_events_total{instance="e1", event="list_stale"}', values: 6+6x6 42x6}
    alert_rule_test:
      - alertname: NilgateListStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: e1}
            exp_annotations:
              summary: e1 has a list that is out of date, or has never loaded.
              runbook: docs/metrics.md#nilgateliststale
      - {alertname: NilgateListStale, eval_time: 12m}

  - name: only nilgate's targets are missed
    interval: 1m
    input_series:
      - {series: 'up{job="pods", instance="e1"}', values: 1 0x30}
      - {series: 'nilgate_outage{job="pods", instance="e1"}', values: 0 stale}
      - {series: 'up{job="pods", instance="l1"}', values: 1 0x30}
      - {series: 'nilgate_limiter_redis_up{job="pods", instance="l1"}', values: 1 stale}
      - {series: 'up{job="pods", instance="other"}', values: 1 0x30}
    alert_rule_test:
      - {alertname: NilgateTargetDown, eval_time: 2m}
      - alertname: NilgateTargetDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: pods, instance: e1}
            exp_annotations:
              summary: Prometheus cannot scrape e1.
              runbook: docs/metrics.md#nilgatetargetdown
          - exp_labels: {severity: warning, job: pods, instance: l1}
            exp_annotations:
              summary: Prometheus cannot scrape l1.
              runbook: docs/metrics.md#nilgatetargetdown

# Printed by: nilgate envoy --policy policy.json --upstream 127.0.0.1:8080
node:
  id: nilgate
  cluster: nilgate
admin:
  address:
    socket_address:
      address: 127.0.0.1
      port_value: 9901
static_resources:
  listeners:
  - name: ingress
    address:
      socket_address:
        address: 127.0.0.1
        port_value: 10000
    traffic_direction: INBOUND
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: ingress
          http_protocol_options:
            accept_http_10: true
            default_host_for_http_10: 127.0.0.1:8080
            allow_custom_methods: true
            ignore_http_11_upgrade:
            - safe_regex:
                regex: (?i)\C{0,8}|\C{10,}|\C*[^websocket]\C*
          http2_protocol_options:
            max_concurrent_streams: 100
            initial_stream_window_size: 65536
            initial_connection_window_size: 1048576
          common_http_protocol_options:
            idle_timeout: 3600s
            max_headers_count: 1000
          stream_idle_timeout: 300s
          request_headers_timeout: 30s
          upgrade_configs:
          - upgrade_type: websocket
          route_config:
            virtual_hosts:
            - name: site
              domains:
              - '*'
              routes:
              - match:
                  prefix: /
                  grpc: {}
                route:
                  cluster: origin_grpc
                  timeout: 0s
                  retry_policy:
                    retry_on: connect-failure,refused-stream,reset-before-request
                    num_retries: 2
              - match:
                  prefix: /
                  headers:
                  - name: :method
                    string_match:
                      safe_regex:
                        regex: GET|HEAD|OPTIONS|TRACE|PUT|DELETE
                route:
                  cluster: origin
                  timeout: 0s
                  retry_policy:
                    retry_on: reset
                    num_retries: 2
              - match:
                  prefix: /
                route:
                  cluster: origin
                  timeout: 0s
                  retry_policy:
                    retry_on: connect-failure,refused-stream,reset-before-request
                    num_retries: 2
          use_remote_address: true
          xff_num_trusted_hops: 0
          skip_xff_append: false
          early_header_mutation_extensions:
          - name: envoy.http.early_header_mutation.header_mutation
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
              mutations:
              - remove_on_match:
                  key_matcher:
                    prefix: x-nilgate-
          access_log:
          - name: envoy.access_loggers.stdout
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
              log_format:
                text_format_source:
                  inline_string: |
                    %START_TIME% %DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT% %REQ(:METHOD)% %PATH(NQ:PATH):256% %RESPONSE_CODE% %CEL(has(response.code) && response.code >= 400 && response.code_details != 'via_upstream' && !response.code_details.startsWith('nilgate_') ? response.code_details : filter_state['wasm.nilgate'])%
            filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: '''wasm.nilgate'' in filter_state || has(response.code) && response.code >= 400 && response.code_details != ''via_upstream'' && !response.code_details.startsWith(''nilgate_'')'
          http_filters:
          - name: nilgate
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config:
                name: nilgate
                failure_policy: FAIL_RELOAD
                reload_config:
                  backoff:
                    base_interval: 0.01s
                vm_config:
                  vm_id: nilgate
                  runtime: envoy.wasm.runtime.v8
                  code:
                    local:
                      filename: nilgate.wasm
                  environment_variables:
                    host_env_keys:
                    - NILGATE_SECRET
                  configuration:
                    '@type': type.googleapis.com/google.protobuf.StringValue
                    value: NILGATE_SECRET
                configuration:
                  '@type': type.googleapis.com/google.protobuf.StringValue
                  value: |
                    {
                      "version": 1,
                      "secrets": [{"env": "NILGATE_SECRET"}],
                      "indexes": {"content": {"capacity": 10000}},
                      "routes": [
                        {
                          "name": "content",
                          "match": {"methods": ["GET"], "path": "/content/{id}"},
                          "id": {
                            "from": "path:id",
                            "format": {"time_shift": 16, "time_bits": 24, "unit": "1d", "epoch": "1970-01-01T00:00:00Z"},
                            "max_age": "90d",
                            "max_future": "1d",
                            "index": "content"
                          },
                          "empty": {"status": [404], "tag": {"after": 3, "for": "10m"}, "remember": {"for": "30s"}},
                          "limits": [{"name": "per-ip", "key": ["ip"], "limit": 600, "window": "1m"}]
                        },
                        {
                          "name": "login",
                          "match": {"methods": ["POST"], "path": "/login"},
                          "limits": [{"name": "per-ip", "key": ["ip"], "limit": 5, "window": "1m"}]
                        },
                        {
                          "name": "search",
                          "match": {"path": "/search"},
                          "limits": [{"name": "per-ip", "key": ["ip"], "limit": 2, "window": "1m", "warn_at": 2, "action": "challenge"}]
                        },
                        {
                          "name": "members",
                          "match": {"path": "/members"},
                          "challenge": {"url": "/captcha"},
                          "rules": [{"name": "everyone", "when": {"from": "ip", "present": true}, "action": "challenge"}]
                        }
                      ]
                    }
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
    per_connection_buffer_limit_bytes: 32768
  clusters:
  - name: origin
    connect_timeout: 5s
    load_assignment:
      cluster_name: origin
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: 127.0.0.1
                port_value: 8080
    circuit_breakers:
      thresholds:
      - max_connections: 100000
        max_pending_requests: 100000
        max_requests: 100000
        max_retries: 100000
    per_connection_buffer_limit_bytes: 32768
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        common_http_protocol_options:
          idle_timeout: 0.5s
          max_headers_count: 1000
        explicit_http_config:
          http_protocol_options: {}
  - name: origin_grpc
    connect_timeout: 5s
    load_assignment:
      cluster_name: origin_grpc
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: 127.0.0.1
                port_value: 8080
    circuit_breakers:
      thresholds:
      - max_connections: 100000
        max_pending_requests: 100000
        max_requests: 100000
        max_retries: 100000
    per_connection_buffer_limit_bytes: 32768
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config:
          http2_protocol_options:
            max_concurrent_streams: 100
            initial_stream_window_size: 65536
            initial_connection_window_size: 1048576
stats_config:
  stats_tags:
  - tag_name: route
    regex: ^wasmcustom\.nilgate\.[a-z_]+(\.route\.([^.]+))
  - tag_name: gate
    regex: ^wasmcustom\.nilgate\.[a-z_]+\.[a-z]+\.[^.]+(\.gate\.([^.]+))
  - tag_name: sign
    regex: ^wasmcustom\.nilgate\.[a-z_]+\.[a-z]+\.[^.]+(\.sign\.([^.]+))
  - tag_name: outcome
    regex: ^wasmcustom\.nilgate\.[a-z_]+\.[a-z]+\.[^.]+\.[a-z]+\.[^.]+(\.outcome\.([^.]+))
  - tag_name: event
    regex: ^wasmcustom\.nilgate\.[a-z_]+(\.event\.([^.]+))
layered_runtime:
  layers:
  - name: nilgate
    static_layer:
      upstream.base_retry_backoff_ms: 1
      envoy.reloadable_features.http_reject_path_with_fragment: false
  - name: admin
    admin_layer: {}
overload_manager:
  refresh_interval: 0.25s
  resource_monitors:
  - name: envoy.resource_monitors.global_downstream_max_connections
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
      max_active_downstream_connections: 100000
  - name: envoy.resource_monitors.fixed_heap
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig
      max_heap_size_bytes: 2147483648
  actions:
  - name: envoy.overload_actions.shrink_heap
    triggers:
    - name: envoy.resource_monitors.fixed_heap
      threshold:
        value: 0.95
  - name: envoy.overload_actions.stop_accepting_requests
    triggers:
    - name: envoy.resource_monitors.fixed_heap
      threshold:
        value: 0.98

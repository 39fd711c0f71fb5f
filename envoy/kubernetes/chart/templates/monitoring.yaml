{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {{- include "nilgate.labels" (list . "limiter") | nindent 6 }}
  podMetricsEndpoints:
    # The limiter's own `namespace` label is the policy's.
    - {port: http, interval: 15s, honorLabels: true}
{{- range $name, $gateway := .Values.gateways }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Release.Name }}-on-{{ $name }}
  labels: {{ toJson $.Values.monitoring.labels }}
spec:
  selector: {{ toJson $gateway.pods }}
  podMetricsEndpoints:
    - {port: {{ quote $gateway.metricsPort }}, path: /stats/prometheus, interval: 15s}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  groups:
    {{- (.Files.Get "files/rules.yml" | fromYaml).groups | toYaml | nindent 4 }}
    - name: nilgate-gateway
      rules:
        # A module that was never loaded has no metric to say so.
        - alert: NilgateUnprotected
          expr: up{job=~"{{ .Release.Namespace }}/{{ .Release.Name }}-on-.+"} == 1 unless on (job, instance) nilgate_unprotected
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: {{ "{{ $labels.instance }} has not loaded the module." | quote }}
            runbook: docs/metrics.md#nilgateunprotected
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-board
  labels: {grafana_dashboard: "1"}
data:
  nilgate.json: {{ .Files.Get "files/board.json" | toJson }}
{{- end }}

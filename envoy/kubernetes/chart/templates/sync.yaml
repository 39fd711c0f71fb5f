{{- if .Values.sync.policy }}
{{- $labels := include "nilgate.labels" (list . "sync") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-sync
data:
  policy: {{ toJson .Values.sync.policy }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-sync
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        # It reads the policy only at its start.
        checksum/policy: {{ sha256sum .Values.sync.policy | quote }}
    spec:
      {{- include "nilgate.pod" . | nindent 6 }}
      containers:
        - name: sync
          image: {{ include "nilgate.image" . }}
          args: {{ concat (list "ids" "sync" "--policy=/etc/nilgate/policy") .Values.sync.flags | toJson }}
          env:
            {{- include "nilgate.redisUrl" . | nindent 12 }}
            - name: NILGATE_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ required "set `sync.databaseSecret`" .Values.sync.databaseSecret | quote }}, key: url}
          volumeMounts:
            - {name: policy, mountPath: /etc/nilgate}
            - {name: tmp, mountPath: /tmp}
          resources: {{ toJson .Values.sync.resources }}
          {{- include "nilgate.container" . | nindent 10 }}
      volumes:
        - {name: policy, configMap: {name: {{ .Release.Name }}-sync}}
        - {name: tmp, emptyDir: {}}
{{- end }}

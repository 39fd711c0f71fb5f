{{- define "nilgate.secret" -}}
{{ .Values.existingSecret | default .Release.Name }}
{{- end }}

{{- define "nilgate.image" -}}
{{ required "set `image` to the image that envoy/Dockerfile makes" .Values.image | quote }}
{{- end }}

{{/* Takes a list of the chart and a component's name. */}}
{{- define "nilgate.labels" -}}
app.kubernetes.io/name: nilgate
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "nilgate.pod" -}}
automountServiceAccountToken: false
# A Service named nilgate-redis would otherwise set NILGATE_REDIS_* in every container.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "nilgate.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "nilgate.redisPassword" -}}
- name: REDIS_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ include "nilgate.secret" . | quote }}, key: REDIS_PASSWORD}
{{- end }}

{{- define "nilgate.redisUrl" -}}
{{- if .Values.redis.existingSecret -}}
- name: NILGATE_REDIS
  valueFrom:
    secretKeyRef: {name: {{ .Values.redis.existingSecret | quote }}, key: url}
{{- else -}}
{{ include "nilgate.redisPassword" . }}
- name: NILGATE_REDIS
  value: redis://:$(REDIS_PASSWORD)@{{ .Release.Name }}-redis:6379
{{- end }}
{{- end }}

{{- if not .Values.existingSecret }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  annotations:
    # The gateway's pods use it too, and another NILGATE_KEY_SECRET would start every count afresh.
    helm.sh/resource-policy: keep
data:
  {{- range list "NILGATE_TOKEN" "NILGATE_ADMIN_TOKEN" "NILGATE_READ_TOKEN" "NILGATE_PUBLISH_TOKEN" "NILGATE_SECRET" "NILGATE_KEY_SECRET" "REDIS_PASSWORD" }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 48 | b64enc) }}
  {{- end }}
{{- end }}

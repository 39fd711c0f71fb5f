{{- if not .Values.redis.existingSecret }}
{{- $labels := include "nilgate.labels" (list . "redis") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-redis
spec:
  replicas: 1
  # Two at once would each hold a part of the counts.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "nilgate.pod" . | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          # The password goes by standard input, where no list of processes shows it.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              requirepass $REDIS_PASSWORD
              save ""
              maxmemory $MAX_MEMORY
              maxmemory-policy volatile-ttl
              END
          env:
            {{- include "nilgate.redisPassword" . | nindent 12 }}
            - {name: MAX_MEMORY, value: {{ .Values.redis.maxMemory | quote }}}
          ports:
            - {name: tcp-redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: tcp-redis}
            periodSeconds: 2
          resources: {{ toJson .Values.redis.resources }}
          {{- include "nilgate.container" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-redis
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: tcp-redis, port: 6379}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-redis
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: nilgate
              app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
{{- end }}

{{- $redis := list . "redis" }}
{{- $values := .Values.redis }}
{{- $mode := include "mortise.redis.mode" . }}
{{- if and $values.external.url $values.external.existingSecret }}
{{- fail "Set redis.external.url or redis.external.existingSecret, not both" }}
{{- end }}
{{- if and $values.external.caSecret (not (or $values.external.existingSecret (regexMatch "^(rediss|valkeys)://" $values.external.url))) }}
{{- fail "redis.external.caSecret needs an external Redis with a rediss:// URL" }}
{{- end }}

{{- if or $values.external.url (and (eq $mode "bundled") (not $values.existingSecret)) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "mortise.metadata" $redis | nindent 2 }}
data:
  {{- if $values.external.url }}
  url: {{ $values.external.url | b64enc | quote }}
  {{- else }}
  password: {{ include "mortise.secretValue" (list . (include "mortise.name" $redis) "password" $values.password) | quote }}
  {{- end }}
{{- end }}

{{- if eq $mode "bundled" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mortise.metadata" $redis | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "mortise.selector" $redis | nindent 6 }}
  template:
    metadata:
      {{- include "mortise.podMetadata" (append $redis $values.password) | nindent 6 }}
    spec:
      {{- include "mortise.pod" $redis | nindent 6 }}
      {{- include "mortise.spread" $redis | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - {{ include "mortise.container" $redis | indent 10 | trim }}
          command: [redis-server]
          args:
            - --requirepass
            - $(REDIS_PASSWORD)
            - --maxmemory
            - {{ $values.maxMemory }}
            - --maxmemory-policy
            - allkeys-lru
            - --save
            - ""
          env:
            {{- include "mortise.env" (append $redis (include "mortise.redis.passwordEnv" .)) | nindent 12 }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe: {tcpSocket: {port: redis}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {tcpSocket: {port: redis}, timeoutSeconds: 5, failureThreshold: 6}
          volumeMounts: {{ toJson $values.extraVolumeMounts }}
      volumes: {{ toJson $values.extraVolumes }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "mortise.metadata" $redis | nindent 2 }}
spec:
  selector:
    {{- include "mortise.selector" $redis | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}

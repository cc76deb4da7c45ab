{{- define "mortise.compiler.env" -}}
- {name: MORTISE_LISTEN, value: "[::]:50052"}
- {name: MORTISE_DRAIN_SECONDS, value: "20"}
- {name: MORTISE_METRICS_PORT, value: "9464"}
{{ include "mortise.service.env" . }}
{{ include "mortise.redis.env" . }}
{{- end }}

{{- $compiler := list . "compiler" }}
{{- $ready := "grpc: {port: 50052}" }}
{{- $alive := "grpc: {port: 50052, service: liveness}" }}
{{- /* The kubelet's gRPC probe does not speak TLS. */}}
{{- if .Values.tls.enabled }}
{{- $ready = "httpGet: {path: /ready, port: metrics}" }}
{{- $alive = "httpGet: {path: /health, port: metrics}" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mortise.metadata" $compiler | nindent 2 }}
spec:
  replicas: {{ .Values.compiler.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "mortise.selector" $compiler | nindent 6 }}
  template:
    metadata:
      {{- include "mortise.podMetadata" (append $compiler (include "mortise.redis.digest" .)) | nindent 6 }}
    spec:
      {{- include "mortise.pod" $compiler | nindent 6 }}
      {{- include "mortise.spread" $compiler | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add .Values.compiler.dnsCacheSeconds 30 }}
      containers:
        - {{ include "mortise.container" $compiler | indent 10 | trim }}
          env:
            {{- include "mortise.env" (append $compiler (include "mortise.compiler.env" .)) | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          startupProbe: { {{- $ready }}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 300}
          readinessProbe: { {{- $ready }}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: { {{- $alive }}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle: {preStop: {sleep: {seconds: {{ .Values.compiler.dnsCacheSeconds }}}}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- include "mortise.service.volumeMounts" . | indent 12 }}
            {{- include "mortise.redis.volumeMounts" . | nindent 12 }}
            {{- include "mortise.extra" (append $compiler "extraVolumeMounts") | nindent 12 }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- include "mortise.service.volumes" . | indent 8 }}
        {{- include "mortise.redis.volumes" . | nindent 8 }}
        {{- include "mortise.extra" (append $compiler "extraVolumes") | nindent 8 }}
---
# Headless, so that gRPC clients balance over the pods themselves.
apiVersion: v1
kind: Service
metadata:
  {{- include "mortise.metadata" (append $compiler (print "compiler-" (include "mortise.protocol" .))) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "mortise.selector" $compiler | nindent 4 }}
    mortise.dev/protocol: {{ include "mortise.protocol" . }}
  ports:
    - {name: grpc, port: 50052, targetPort: grpc}
{{- include "mortise.disruptionBudget" $compiler }}

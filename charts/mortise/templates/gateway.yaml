{{- define "mortise.gateway.rules" -}}
{{- /* It patches one annotation, to wake a model. */ -}}
- {apiGroups: [mortise.dev], resources: [modeldeployments], verbs: [list, watch, patch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- /* Without names, the rule would cover every Secret. */}}
{{- with .Values.gateway.upstreamSecrets }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
{{- end }}
{{- end }}

{{- define "mortise.gateway.env" -}}
- {name: MORTISE_HOST, value: "::"}
- {name: MORTISE_PORT, value: "8000"}
- {name: MORTISE_ADMIN_PORT, value: "8001"}
- {name: MORTISE_NAMESPACE, value: {{ quote .Release.Namespace }}}
- {name: MORTISE_HOLD_REQUESTS, value: {{ .Values.gateway.holdRequests | int | quote }}}
- {name: MORTISE_HOLD_SECONDS, value: {{ .Values.gateway.holdSeconds | int | quote }}}
- {name: MORTISE_DRAIN_SECONDS, value: {{ .Values.gateway.drainSeconds | int | quote }}}
- {name: MORTISE_LOG_PROMPTS, value: {{ quote .Values.gateway.logPrompts }}}
{{- with .Values.gateway.storedResponses }}
{{- if hasKey . "seconds" }}
- {name: MORTISE_STORE_SECONDS, value: {{ .seconds | int | quote }}}
{{- end }}
{{- with .size }}
- {name: MORTISE_STORE_SIZE, value: {{ quote . }}}
{{- end }}
{{- end }}
{{- with .Values.gateway.corsOrigins }}
- {name: MORTISE_CORS_ORIGIN, value: {{ join " " . | quote }}}
{{- end }}
{{ include "mortise.service.env" . }}
{{ include "mortise.teamsEnv" . }}
{{ include "mortise.compilerEnv" . }}
{{ include "mortise.keys.env" . }}
{{ include "mortise.redis.env" . }}
{{- end }}

{{- $gateway := list . "gateway" }}
{{- $values := .Values.gateway }}
{{- $unlistingSeconds := 5 }}
{{- $rules := include "mortise.gateway.rules" . }}
{{ include "mortise.account" (dict "root" . "name" "gateway" "kind" "Role" "rules" $rules "teamRules" $rules) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mortise.metadata" $gateway | nindent 2 }}
  {{- /* The keys' Secret is a hook, and GitOps tools sync only when something else has changed. */}}
  annotations:
    mortise.dev/keys: {{ list $values.apiKey $values.keys | toJson | sha256sum | trunc 4 | quote }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "mortise.selector" $gateway | nindent 6 }}
  template:
    metadata:
      {{- include "mortise.podMetadata" (append $gateway (include "mortise.redis.digest" .)) | nindent 6 }}
    spec:
      {{- include "mortise.pod" $gateway | nindent 6 }}
      serviceAccountName: {{ include "mortise.name" $gateway }}
      terminationGracePeriodSeconds: {{ add $unlistingSeconds $values.drainSeconds 5 }}
      {{- include "mortise.spread" $gateway | nindent 6 }}
      containers:
        - {{ include "mortise.container" $gateway | indent 10 | trim }}
          env:
            {{- include "mortise.env" (append $gateway (include "mortise.gateway.env" .)) | nindent 12 }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: admin, containerPort: 8001}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 300}
          readinessProbe: {httpGet: {path: /ready, port: http}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          {{- /* Proxies go on sending requests for a moment after a pod is told to stop. */}}
          lifecycle: {preStop: {sleep: {seconds: {{ $unlistingSeconds }}}}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- include "mortise.service.volumeMounts" . | indent 12 }}
            {{- include "mortise.keys.volumeMounts" . | nindent 12 }}
            {{- include "mortise.redis.volumeMounts" . | nindent 12 }}
            {{- include "mortise.extra" (append $gateway "extraVolumeMounts") | nindent 12 }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- include "mortise.service.volumes" . | indent 8 }}
        {{- include "mortise.keys.volumes" . | nindent 8 }}
        {{- include "mortise.redis.volumes" . | nindent 8 }}
        {{- include "mortise.extra" (append $gateway "extraVolumes") | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "mortise.metadata" $gateway | nindent 2 }}
  annotations: {{ toJson $values.service.annotations }}
spec:
  type: {{ $values.service.type }}
  {{- with $values.service.loadBalancerClass }}
  loadBalancerClass: {{ quote . }}
  {{- end }}
  selector:
    {{- include "mortise.selector" $gateway | nindent 4 }}
  ports:
    - {name: http, port: {{ $values.service.port }}, targetPort: http}
---
# Headless, because the operator asks every gateway for its load.
apiVersion: v1
kind: Service
metadata:
  {{- include "mortise.metadata" (append $gateway "gateway-admin") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "mortise.selector" $gateway | nindent 4 }}
  ports:
    - {name: admin, port: 8001, targetPort: admin}
{{- include "mortise.disruptionBudget" $gateway }}
{{- with $values.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "mortise.metadata" $gateway | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "mortise.name" $gateway }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: AverageValue, averageValue: {{ quote .targetCpu }}}}
{{- end }}
{{- end }}

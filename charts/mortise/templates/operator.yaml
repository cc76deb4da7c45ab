{{- define "mortise.operator.rules" -}}
- {apiGroups: [mortise.dev], resources: [modeldeployments], verbs: [list, watch]}
- {apiGroups: [mortise.dev], resources: [modeldeployments/status, modeldeployments/scale], verbs: [patch]}
# To set owner references, where the cluster checks them, takes this and `delete` on the children.
- {apiGroups: [mortise.dev], resources: [modeldeployments/finalizers], verbs: [update]}
{{ include "mortise.childRules" "get, list, watch, create, update, delete" }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- /* The one Secret that it writes in each team's namespace. It can read no other. */}}
{{- define "mortise.teamSecretRule" -}}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "mortise.worker.teamSecret" (first .) }}], verbs: [{{ last . }}]}
{{- end }}

{{- define "mortise.childRules" -}}
- {apiGroups: [apps], resources: [deployments], verbs: [{{ . }}]}
- {apiGroups: [""], resources: [services], verbs: [{{ . }}]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [{{ . }}]}
- {apiGroups: [batch], resources: [jobs], verbs: [{{ . }}]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [{{ . }}]}
{{- end }}

{{- define "mortise.operator.env" -}}
- {name: MORTISE_NAMESPACE, value: {{ quote .Release.Namespace }}}
- name: MORTISE_GATEWAY_ADDRESS
  value: {{ include "mortise.name" (list . "gateway-admin") }}.{{ .Release.Namespace }}.svc:8001
- {name: MORTISE_CONCURRENT_TRIALS, value: {{ .Values.operator.concurrentTrials | int | quote }}}
{{- if gt (int .Values.operator.replicas) 1 }}
- {name: MORTISE_LEASE, value: {{ include "mortise.name" (list . "operator") }}}
{{- end }}
{{ include "mortise.worker.defaultsEnv" . }}
{{- /* kopf's name for this process. Without it, kopf looks one up in DNS. */}}
- name: POD_ID
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
{{- /* The kubelet probes this address, so its family is the one to listen on. */}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
- {name: MORTISE_METRICS_PORT, value: "9464"}
{{ include "mortise.service.env" . }}
{{- end }}

{{- $operator := list . "operator" }}
{{- $rules := include "mortise.operator.rules" . }}
{{- $teamRules := print $rules "\n" (include "mortise.teamSecretRule" (list . "create, patch")) }}
{{- if gt (int .Values.operator.replicas) 1 }}
{{- $rules = print $rules "\n- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}" }}
{{- end }}
{{ include "mortise.account" (dict "root" . "name" "operator" "kind" "Role" "rules" $rules "teamRules" $teamRules) }}
{{- if dig "readNodes" .Values.hooks.applyCrd .Values.operator }}
{{- $nodes := `- {apiGroups: [""], resources: [nodes], verbs: [get]}` }}
{{ include "mortise.role" (dict "root" . "name" "operator" "kind" "ClusterRole" "rules" $nodes) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mortise.metadata" $operator | nindent 2 }}
spec:
  {{- /* Two versions at once would undo each other's work. Requests are served while there is none. */}}
  replicas: {{ .Values.operator.replicas }}
  strategy: {type: Recreate}
  {{- /* It is ready only once an upgrade has reached every model, and a model may load for a day. */}}
  progressDeadlineSeconds: 86400
  selector:
    matchLabels:
      {{- include "mortise.selector" $operator | nindent 6 }}
  template:
    metadata:
      {{- include "mortise.podMetadata" (append $operator "") | nindent 6 }}
    spec:
      {{- include "mortise.pod" $operator | nindent 6 }}
      {{- include "mortise.spread" $operator | nindent 6 }}
      serviceAccountName: {{ include "mortise.name" $operator }}
      containers:
        - {{ include "mortise.container" $operator | indent 10 | trim }}
          env:
            {{- include "mortise.env" (append $operator (include "mortise.operator.env" .)) | nindent 12 }}
          ports:
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          startupProbe: {httpGet: {path: /health, port: health}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 300}
          readinessProbe: {httpGet: {path: /ready, port: metrics}, periodSeconds: 1, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /health, port: health}, timeoutSeconds: 5, failureThreshold: 6}
          volumeMounts:
            {{- include "mortise.service.volumeMounts" . | indent 12 }}
            {{- include "mortise.extra" (append $operator "extraVolumeMounts") | nindent 12 }}
      volumes:
        {{- include "mortise.service.volumes" . | indent 8 }}
        {{- include "mortise.extra" (append $operator "extraVolumes") | nindent 8 }}

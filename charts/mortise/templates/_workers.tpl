{{/* What the operator is told about every worker. */}}

{{- define "mortise.worker.env" -}}
- {name: MORTISE_LOG_LEVEL_FILE, value: /etc/mortise/settings/log-level}
{{ include "mortise.service.steadyEnv" . }}
{{ include "mortise.compilerEnv" . }}
{{ include "mortise.redis.env" . }}
{{- end }}

{{- define "mortise.worker.volumes" -}}
- name: settings
  configMap: {name: {{ include "mortise.name" (list . "worker-settings") }}, optional: true}
{{ include "mortise.service.volumes" . }}
{{ include "mortise.redis.volumes" . }}
{{- end }}

{{- define "mortise.worker.volumeMounts" -}}
- {name: settings, mountPath: /etc/mortise/settings, readOnly: true}
{{ include "mortise.service.volumeMounts" . }}
{{ include "mortise.redis.volumeMounts" . }}
{{- end }}

{{- define "mortise.worker.podTemplate" -}}
{{- $worker := .Values.worker -}}
{{- $metadata := dict "labels" (merge dict ($worker.podLabels | default dict) .Values.commonLabels) -}}
{{- with $worker.podAnnotations }}{{ $_ := set $metadata "annotations" . }}{{ end -}}
{{- $pod := pick $worker "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" -}}
{{ mergeOverwrite (deepCopy (dict "metadata" $metadata "spec" $pod)) $worker.podTemplate | toJson }}
{{- end }}

{{- define "mortise.worker.teamSecret" -}}
{{ .Release.Namespace }}-{{ include "mortise.name" (list . "worker") }}
{{- end }}

{{- define "mortise.worker.settings" -}}
{{- $worker := list . "worker" -}}
image: {{ include "mortise.image" $worker | quote }}
cudaImage: {{ include "mortise.imageOr" (list . .Values.worker.cudaImage "worker-cuda") | quote }}
vllmImage: {{ include "mortise.image" (list . "vllm") | quote }}
sidecarImage: {{ include "mortise.image" (list . "sidecar") | quote }}
requests: {{ dig "resources" "requests" dict .Values.worker | toJson }}
sidecarResources: {{ toJson .Values.sidecar.resources }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
imagePullSecrets: {{ include "mortise.pullSecrets" . }}
labels:
  app.kubernetes.io/instance: {{ quote .Release.Name }}
  mortise.dev/secrets: {{ include "mortise.redis.digest" . | quote }}
podSecurityContext: {{ include "mortise.podSecurityContext" . }}
securityContext: {{ toJson .Values.securityContext }}
podTemplate: {{ include "mortise.worker.podTemplate" . }}
env:
  {{- include "mortise.env" (append $worker (include "mortise.worker.env" .)) | nindent 2 }}
tls: {{ .Values.tls.enabled }}
teamSecret: {{ include "mortise.worker.teamSecret" . }}
volumes: {{ include "mortise.worker.volumes" . | fromYamlArray | toJson }}
volumeMounts: {{ include "mortise.worker.volumeMounts" . | fromYamlArray | toJson }}
{{- end }}

{{/* The variables that tell the operator, and its hooks, about the release. */}}
{{- define "mortise.worker.defaultsEnv" -}}
{{- $defaults := include "mortise.worker.settings" . | fromYaml -}}
{{- $release := list $defaults (include "mortise.image" (list . "operator")) | toJson | sha256sum | trunc 16 -}}
{{- /* Escaped, since its $(NAME) references are for the workers' pods to expand. */ -}}
- name: MORTISE_WORKER_DEFAULTS
  value: {{ set $defaults "release" $release | toJson | replace "$" "$$" | quote }}
{{ include "mortise.teamsEnv" . }}
{{- end }}

{{/* A helper that is about one component takes (list $ "component"). */}}

{{- define "mortise.name" -}}
{{- $release := (first .).Release.Name | replace "." "-" -}}
{{- ternary $release (print $release "-mortise") (contains "mortise" $release) | trunc 40 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "mortise.releaseSelector" -}}
app.kubernetes.io/name: mortise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "mortise.selector" -}}
{{ include "mortise.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "mortise.labels" -}}
{{ include "mortise.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* A second word in the list names the object, where that differs from its component. */}}
{{- define "mortise.metadata" -}}
name: {{ include "mortise.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "mortise.labels" (slice . 0 2) | nindent 2 }}
{{- end }}

{{- define "mortise.defaultImage" -}}
{{- $root := first . -}}
{{ $root.Values.image.registry }}/{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{- define "mortise.image" -}}
{{ (get (first .).Values (last .)).image | default (include "mortise.defaultImage" .) }}
{{- end }}

{{/* Takes (list $ SECRET KEY VALUE). Without a value it keeps the one in the cluster, or makes one up. */}}
{{- define "mortise.secretValue" -}}
{{- $existing := lookup "v1" "Secret" (first .).Release.Namespace (index . 1) | dig "data" (index . 2) "" | b64dec -}}
{{ last . | default $existing | default (randAlphaNum 40) | b64enc }}
{{- end }}

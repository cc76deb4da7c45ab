{{/*
A ServiceAccount with a role of its own. Takes root, name, kind (Role or ClusterRole), rules and annotations.
With teamRules, it also gets a role in each team's namespace.
*/}}
{{- define "mortise.account" -}}
{{- $metadata := include "mortise.metadata" (list .root .name) | fromYaml -}}
{{- $own := dig .name "serviceAccount" "annotations" dict .root.Values.AsMap -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- set $metadata "annotations" (merge dict (.annotations | default dict) $own) | toYaml | nindent 2 }}
{{ include "mortise.role" (merge (dict "namespace" (ternary .root.Release.Namespace "" (eq .kind "Role"))) .) }}
{{- if .teamRules }}
{{- range .root.Values.teams }}
{{ include "mortise.role" (merge (dict "namespace" . "kind" "Role" "rules" $.teamRules) $) }}
{{- end }}
{{- end }}
{{- end }}

{{/* A role, bound to the account of that name. Takes the same, and the namespace of a Role. */}}
{{- define "mortise.role" -}}
{{- $account := include "mortise.name" (list .root .name) -}}
{{- $home := .root.Release.Namespace -}}
{{- /* Away from home, the name must differ from that of another release. */ -}}
{{- $name := ternary $account (print $home "-" $account) (eq (.namespace | default "") $home) -}}
{{- $metadata := dict "name" $name "labels" (include "mortise.labels" (list .root .name) | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end -}}
{{- with .annotations }}{{ $_ := set $metadata "annotations" . }}{{ end -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $home }}}
{{- end }}

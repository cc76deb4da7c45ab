{{/* A ServiceAccount with a role of its own. Takes root, name, kind (Role or ClusterRole), rules and annotations. */}}
{{- define "mortise.account" -}}
{{- $name := include "mortise.name" (list .root .name) -}}
{{- $namespace := .root.Release.Namespace -}}
{{- $shared := dict "labels" (include "mortise.labels" (list .root .name) | fromYaml) "annotations" (.annotations | default dict) -}}
{{- $account := merge (dict "name" $name "namespace" $namespace) $shared -}}
{{- $role := ternary $account (merge (dict "name" (print $namespace "-" $name)) $shared) (eq .kind "Role") -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $account | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  {{- toYaml $role | nindent 2 }}
rules:
  {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  {{- toYaml $role | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ $role.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}
{{- end }}

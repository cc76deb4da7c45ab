{{- $values := .Values.monitoring.dashboards }}
{{- if $values.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
{{- $name := print "dashboard-" (base $path | trimSuffix ".json") }}
{{- $metadata := include "mortise.metadata" (list $ "monitoring" $name) | fromYaml }}
{{- if and $values.namespace (ne $values.namespace $.Release.Namespace) }}
{{- $_ := set $metadata "name" (print $.Release.Namespace "-" $metadata.name) }}
{{- $_ := set $metadata "namespace" $values.namespace }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge $metadata (pick $values "labels" "annotations") | toYaml | nindent 2 }}
data:
  mortise-{{ base $path }}: {{ $.Files.Get $path | quote }}
{{- end }}
{{- end }}

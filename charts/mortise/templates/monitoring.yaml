{{- $monitoring := list . "monitoring" }}
{{- $values := .Values.monitoring }}
# Lists the metrics port of every pod, those that are still loading included.
apiVersion: v1
kind: Service
metadata:
  {{- include "mortise.metadata" (append $monitoring "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "mortise.releaseSelector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
    - {name: admin, port: 8001, targetPort: admin}

{{- with $values.serviceMonitor }}
{{- if .enabled }}
{{- $interval := .interval }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "mortise.metadata" (append $monitoring "metrics") | fromYaml | merge (dict "labels" (deepCopy .labels)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "mortise.selector" $monitoring | nindent 6 }}
  endpoints:
    {{- range list "metrics" "admin" }}
    - port: {{ . }}
      interval: {{ $interval }}
      {{- /* A worker's series name their model themselves. The relabeling below does it for `up`. */}}
      honorLabels: true
      {{- if and (eq . "admin") $.Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: mortise
        ca:
          secret: {name: {{ include "mortise.service.tlsSecret" $ | quote }}, key: ca.crt}
      {{- end }}
      {{- /* The dashboards and alerts count on these labels. */}}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: job, replacement: mortise-$1}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_mortise_dev_model], targetLabel: model}
    {{- end }}
{{- end }}
{{- end }}

{{- with $values.alerts }}
{{- if .enabled }}
{{- $text := $.Files.Get "files/alerts.yaml" | replace "$namespace" $.Release.Namespace }}
{{- $known := list }}
{{- $groups := list }}
{{- range $group := (fromYaml $text).groups }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- $known = append $known $rule.alert }}
    {{- $_ := merge $rule.labels (dict "namespace" $.Release.Namespace) $values.alerts.ruleLabels }}
    {{- with $values.alerts.runbookUrl }}
      {{- $_ := set $rule.annotations "runbook_url" (print . "#" (lower $rule.alert)) }}
    {{- end }}
    {{- if not (has $rule.alert $values.alerts.disabled) }}{{ $rules = append $rules $rule }}{{ end }}
  {{- end }}
  {{- if $rules }}{{ $groups = append $groups (set $group "rules" $rules) }}{{ end }}
{{- end }}
{{- range .disabled }}
  {{- if not (has . $known) }}{{ fail (printf "monitoring.alerts.disabled: there is no alert %s" .) }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "mortise.metadata" (append $monitoring "alerts") | fromYaml | merge (dict "labels" (deepCopy .labels)) | toYaml | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}

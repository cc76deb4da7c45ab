{{- $monitoring := list . "monitoring" }}
{{- $values := .Values.monitoring }}
{{- range prepend .Values.teams .Release.Namespace }}
---
# Lists the metrics port of every pod, those that are still loading included.
apiVersion: v1
kind: Service
metadata:
  {{- include "mortise.metadataIn" (concat $monitoring (list "metrics" .)) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "mortise.releaseSelector" $ | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
    - {name: admin, port: 8001, targetPort: admin}
{{- end }}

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
  {{- with $.Values.teams }}
  namespaceSelector: {matchNames: {{ prepend . $.Release.Namespace | toJson }}}
  {{- end }}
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
        {{- with $.Values.teams }}
        {{- /* A team's workers count as the release's, under their models' whole names. */}}
        - {action: replace, sourceLabels: [__meta_kubernetes_namespace, model], regex: "({{ join "|" . }});(.+)", targetLabel: model, replacement: $1/$2}
        - {action: replace, targetLabel: namespace, replacement: {{ quote $.Release.Namespace }}}
        {{- end }}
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
    {{- with get $values.alerts.overrides $rule.alert }}
      {{- if hasKey . "threshold" }}
        {{- $bound := "> [0-9.]+\\s*$" }}
        {{- if not (regexMatch $bound $rule.expr) }}{{ fail (printf "%s has no threshold" $rule.alert) }}{{ end }}
        {{- $_ := set $rule "expr" (regexReplaceAll $bound $rule.expr (print "> " .threshold)) }}
      {{- end }}
      {{- $_ := mergeOverwrite $rule (pick . "for") (dict "labels" (pick . "severity")) }}
    {{- end }}
    {{- $_ := set $rule.annotations "runbook" (print "docs/alerts.md#" (lower $rule.alert)) }}
    {{- with $values.alerts.runbookUrl }}
      {{- $_ := set $rule.annotations "runbook_url" (print . "#" (lower $rule.alert)) }}
    {{- end }}
    {{- if not (has $rule.alert $values.alerts.disabled) }}{{ $rules = append $rules $rule }}{{ end }}
  {{- end }}
  {{- if $rules }}{{ $groups = append $groups (set $group "rules" $rules) }}{{ end }}
{{- end }}
{{- range concat .disabled (keys .overrides) }}
  {{- if not (has . $known) }}{{ fail (printf "monitoring.alerts: there is no alert %s" .) }}{{ end }}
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

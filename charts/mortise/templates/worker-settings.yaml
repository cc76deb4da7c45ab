{{- if has .Release.Namespace .Values.teams }}
{{- fail "teams must not list the release's own namespace, which is always served" }}
{{- end }}
{{- if and .Values.teams (not .Values.serviceToken.enabled) }}
{{- fail "teams needs serviceToken.enabled, or each team could call the others' workers" }}
{{- end }}

{{- /* Workers read this as it changes, with no restart. */}}
{{- range prepend .Values.teams .Release.Namespace }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "mortise.metadataIn" (list $ "worker" "worker-settings" .) | nindent 2 }}
data:
  log-level: {{ $.Values.logLevel }}
{{- end }}

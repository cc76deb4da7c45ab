{{- $default := .Values.gateway.apiKey }}
{{- $named := .Values.gateway.keys }}
{{- if and $named (not $default.enabled) }}
{{- fail "gateway.keys needs gateway.apiKey.enabled" }}
{{- end }}
{{- if and $named $default.existingSecret }}
{{- fail "With gateway.apiKey.existingSecret, list named keys in that Secret's keys.yaml instead of gateway.keys" }}
{{- end }}

{{- if and $default.enabled (not $default.existingSecret) }}
{{- $secret := include "mortise.keys.secret" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "mortise.metadata" (list . "gateway" "api-key") | nindent 2 }}
data:
  api-key: {{ include "mortise.secretValue" (list . $secret "api-key" $default.value) | quote }}
  {{- /* Each named key also has an entry to itself, from which people read it and the next upgrade keeps it. */}}
  {{- $listed := list }}
  {{- range $name, $settings := $named }}
  {{- $key := include "mortise.secretValue" (list $ $secret (print "key-" $name) $settings.key) }}
  {{- range list (b64dec $key) $settings.previousKey | compact | uniq }}
  {{- $listed = append $listed (merge (dict "name" $name "key" .) (omit $settings "previousKey")) }}
  {{- end }}
  key-{{ $name }}: {{ quote $key }}
  {{- end }}
  {{- with $listed }}
  keys.yaml: {{ dict "keys" . | toPrettyJson | b64enc | quote }}
  {{- end }}
{{- end }}

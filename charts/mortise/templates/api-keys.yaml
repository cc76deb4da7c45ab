{{- $default := .Values.gateway.apiKey }}
{{- $named := .Values.gateway.keys }}
{{- if and $named (not $default.enabled) }}
{{- fail "gateway.keys needs gateway.apiKey.enabled" }}
{{- end }}

{{- if and $named $default.existingSecret }}
{{- range $name, $settings := $named }}
{{- if or $settings.key $settings.previousKey }}
{{- fail (printf "With gateway.apiKey.existingSecret, put the key of %s in that Secret's entry key-%s, or in its keys.yaml" $name $name) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "mortise.metadata" (list . "gateway" "named-keys") | nindent 2 }}
data:
  named-keys.yaml: {{ toPrettyJson $named | quote }}
{{- end }}

{{- if and $default.enabled (not $default.existingSecret) }}
{{- $secret := include "mortise.keys.secret" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "mortise.metadata" (list . "gateway" "api-key") | nindent 2 }}
  {{- /* As a hook it is no part of the release's history, so `helm rollback` cannot bring a revoked key back. */}}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "2"
    helm.sh/resource-policy: keep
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

{{/* The Secret of the clients' keys, which the gateway and `helm test` mount as a folder. */}}

{{- define "mortise.keys.secret" -}}
{{ .Values.gateway.apiKey.existingSecret | default (include "mortise.name" (list . "api-key")) }}
{{- end }}

{{- define "mortise.keys.env" -}}
{{- if .Values.gateway.apiKey.enabled -}}
- {name: MORTISE_API_KEYS_FILE, value: /etc/mortise/api-keys}
{{- end }}
{{- end }}

{{- define "mortise.keys.volumes" -}}
{{- if .Values.gateway.apiKey.enabled -}}
- name: api-keys
  projected:
    sources:
      - secret: {name: {{ include "mortise.keys.secret" . | quote }}}
      {{- if and .Values.gateway.apiKey.existingSecret .Values.gateway.keys }}
      - configMap: {name: {{ include "mortise.name" (list . "named-keys") }}}
      {{- end }}
{{- end }}
{{- end }}

{{- define "mortise.keys.volumeMounts" -}}
{{- if .Values.gateway.apiKey.enabled -}}
- {name: api-keys, mountPath: /etc/mortise/api-keys, readOnly: true}
{{- end }}
{{- end }}

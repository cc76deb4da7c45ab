{{/* How the gateway, the compiler and the workers reach Redis. */}}

{{- define "mortise.redis.mode" -}}
{{- if or .Values.redis.external.url .Values.redis.external.existingSecret }}external
{{- else if .Values.redis.enabled }}bundled
{{- end }}
{{- end }}

{{- define "mortise.redis.passwordEnv" -}}
- name: REDIS_PASSWORD
  valueFrom:
    secretKeyRef:
      name: {{ .Values.redis.existingSecret | default (include "mortise.name" (list . "redis")) | quote }}
      key: password
{{- end }}

{{- define "mortise.redis.env" -}}
{{- $mode := include "mortise.redis.mode" . -}}
{{- $external := .Values.redis.external -}}
{{- if eq $mode "bundled" -}}
{{ include "mortise.redis.passwordEnv" . }}
- name: MORTISE_REDIS_URL
  value: redis://:$(REDIS_PASSWORD)@{{ include "mortise.name" (list . "redis") }}.{{ .Release.Namespace }}.svc:6379
{{- else if eq $mode "external" -}}
- name: REDIS_URL
  valueFrom:
    secretKeyRef: {name: {{ $external.existingSecret | default (include "mortise.name" (list . "redis")) | quote }}, key: url}
- name: MORTISE_REDIS_URL
  value: $(REDIS_URL){{ if $external.caSecret }}{{ ternary "&" "?" (contains "?" $external.url) }}ssl_ca_certs=/etc/redis-ca/ca.crt{{ end }}
{{- end }}
{{- end }}

{{/* Changes when the values change what is in the Secret. */}}
{{- define "mortise.redis.digest" -}}
{{ list .Values.redis.password .Values.redis.external.url | toJson | sha256sum | trunc 16 }}
{{- end }}

{{- define "mortise.redis.volumes" -}}
{{- with .Values.redis.external.caSecret -}}
- name: redis-ca
  secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- end }}

{{- define "mortise.redis.volumeMounts" -}}
{{- if .Values.redis.external.caSecret -}}
- {name: redis-ca, mountPath: /etc/redis-ca, readOnly: true}
{{- end }}
{{- end }}

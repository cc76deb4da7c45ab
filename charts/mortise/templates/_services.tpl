{{/* What the gateway, the compiler, the operator and every worker are given alike. */}}

{{- define "mortise.service.env" -}}
- {name: MORTISE_LOG_LEVEL, value: {{ .Values.logLevel }}}
{{ include "mortise.service.steadyEnv" . }}
{{- end }}

{{/* All but the log level, which a worker reads from a file so that a change does not reload its model. */}}
{{- define "mortise.service.steadyEnv" -}}
- {name: MORTISE_LOG_FORMAT, value: {{ .Values.logFormat }}}
{{- if .Values.serviceToken.enabled }}
- {name: MORTISE_SERVICE_TOKEN_FILE, value: /etc/mortise/service-token/token}
{{- end }}
{{- if .Values.tls.enabled }}
- {name: MORTISE_TLS_DIR, value: /etc/mortise/tls}
{{- end }}
{{- with .Values.otel.endpoint }}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: OTEL_RESOURCE_ATTRIBUTES
  value: k8s.namespace.name={{ $.Release.Namespace }},k8s.pod.name=$(POD_NAME)
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
{{- with $.Values.otel.protocol }}
- {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ . }}}
{{- end }}
- {name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio}
- {name: OTEL_TRACES_SAMPLER_ARG, value: {{ quote $.Values.otel.sampleRatio }}}
{{- end }}
{{- with .Values.otel.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "mortise.service.tokenSecret" -}}
{{ .Values.serviceToken.existingSecret | default (include "mortise.name" (list . "service-token")) }}
{{- end }}

{{- define "mortise.service.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (include "mortise.name" (list . "tls")) }}
{{- end }}

{{/* Files rather than variables, because the kubelet keeps files up to date. */}}
{{- define "mortise.service.volumes" -}}
{{- if .Values.serviceToken.enabled }}
- name: service-token
  secret: {secretName: {{ include "mortise.service.tokenSecret" . | quote }}, items: [{key: token, path: token}]}
{{- end }}
{{- if .Values.tls.enabled }}
- name: service-tls
  secret:
    secretName: {{ include "mortise.service.tlsSecret" . | quote }}
    items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
{{- end }}
{{- end }}

{{- define "mortise.service.volumeMounts" -}}
{{- if .Values.serviceToken.enabled }}
- {name: service-token, mountPath: /etc/mortise/service-token, readOnly: true}
{{- end }}
{{- if .Values.tls.enabled }}
- {name: service-tls, mountPath: /etc/mortise/tls, readOnly: true}
{{- end }}
{{- end }}

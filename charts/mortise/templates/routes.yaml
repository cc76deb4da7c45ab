{{- /* Streams must not be buffered, and a request may wait minutes for a model to wake. Traefik needs no telling. */}}
{{- define "mortise.ingress.annotations" -}}
{{- $timeout := max 3600 (add .Values.gateway.holdSeconds 600) -}}
nginx.ingress.kubernetes.io/proxy-buffering: "off"
nginx.ingress.kubernetes.io/proxy-body-size: 32m
nginx.ingress.kubernetes.io/proxy-read-timeout: "{{ $timeout }}"
nginx.org/proxy-buffering: "False"
nginx.org/client-max-body-size: 32m
nginx.org/proxy-read-timeout: {{ $timeout }}s
haproxy.org/timeout-server: {{ $timeout }}s
{{- end }}

{{- /* Both lead to the gateway's public port, which has the API and the playground. /metrics is on its admin port. */}}
{{- $gateway := list . "gateway" }}
{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "mortise.metadata" $gateway | nindent 2 }}
  annotations:
    {{- mergeOverwrite (include "mortise.ingress.annotations" $ | fromYaml) .annotations | toYaml | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - secretName: {{ quote .tlsSecret }}
      hosts: [{{ required "ingress.tlsSecret needs ingress.host" .host | quote }}]
  {{- end }}
  rules:
    - http:
        paths:
          - path: {{ .path | quote }}
            pathType: Prefix
            backend:
              service: {name: {{ include "mortise.name" $gateway }}, port: {name: http}}
      {{- with .host }}
      host: {{ quote . }}
      {{- end }}
{{- end }}
{{- end }}

{{- with .Values.httpRoute }}
{{- if .enabled }}
{{- if not .parentRefs }}{{ fail "httpRoute.parentRefs must name a Gateway" }}{{ end }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "mortise.metadata" $gateway | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  parentRefs: {{ toJson .parentRefs }}
  {{- with .hostnames }}
  hostnames: {{ toJson . }}
  {{- end }}
  rules:
    - backendRefs:
        - {name: {{ include "mortise.name" $gateway }}, port: {{ $.Values.gateway.service.port }}}
      {{- /* No limit. Envoy's default would end every stream after 15 seconds. */}}
      timeouts: {request: 0s}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
# Closes every pod of the release, workers included. The policies below each open one port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "mortise.metadata" (list . "network" "closed") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "mortise.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress]

{{- $openings := list
  (dict "name" "gateway" "to" "gateway" "port" 8000 "peers" .Values.networkPolicy.gatewayFrom)
  (dict "name" "gateway-admin" "to" "gateway" "port" 8001 "from" (list "operator"))
  (dict "name" "compiler" "to" "compiler" "port" 50052 "from" (list "gateway" "worker"))
  (dict "name" "worker" "to" "worker" "port" 50051 "from" (list "gateway"))
  (dict "name" "redis" "to" "redis" "port" 6379 "from" (list "gateway" "compiler" "worker"))
}}
{{- range $openings }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "mortise.metadata" (list $ "network" .name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "mortise.selector" (list $ .to) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .port }}}]
      {{- if or .from .peers }}
      from:
        {{- /* `helm test` must get through a restriction on the API. */}}
        {{- range .from | default (list "test") }}
        - podSelector:
            matchLabels:
              {{- include "mortise.selector" (list $ .) | nindent 14 }}
        {{- end }}
        {{- with .peers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
{{- end }}

{{- with .Values.networkPolicy.metricsFrom }}
---
# The gateway's metrics are on its admin port, where everything else asks for the service token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "mortise.metadata" (list $ "network" "metrics") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "mortise.releaseSelector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9464}, {port: 8001}]
      from:
        {{- toYaml . | nindent 8 }}
{{- end }}
{{- end }}

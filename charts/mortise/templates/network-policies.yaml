{{- /* Takes root, name, namespace, to (the pods' labels, as text) and ingress (a rule, or none). */}}
{{- define "mortise.networkPolicy" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "mortise.metadataIn" (list .root "network" .name .namespace) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- .to | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .ingress }}
  ingress:
    {{- list . | toYaml | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $home := .Release.Namespace }}
{{- $pods := dict }}
{{- range list "gateway" "compiler" "operator" "worker" "test" }}
{{- $_ := set $pods . (dict "podSelector" (dict "matchLabels" (include "mortise.selector" (list $ .) | fromYaml))) }}
{{- end }}
{{- $workers := list $pods.worker }}
{{- range .Values.teams }}
{{- $workers = append $workers (merge (dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .))) $pods.worker) }}
{{- end }}

{{- /* `helm test` must get through a restriction on the API. */}}
{{- $clients := .Values.networkPolicy.gatewayFrom }}
{{- range list
  (dict "name" "gateway" "to" "gateway" "port" 8000 "from" (and $clients (prepend $clients $pods.test)))
  (dict "name" "gateway-admin" "to" "gateway" "port" 8001 "from" (list $pods.operator))
  (dict "name" "compiler" "to" "compiler" "port" 50052 "from" (prepend $workers $pods.gateway))
  (dict "name" "redis" "to" "redis" "port" 6379 "from" (list $pods.gateway $pods.compiler $pods.worker))
}}
{{- $rule := dict "ports" (list (dict "port" .port)) }}
{{- with .from }}{{ $_ := set $rule "from" . }}{{ end }}
{{- $to := include "mortise.selector" (list $ .to) }}
{{- include "mortise.networkPolicy" (dict "root" $ "name" .name "namespace" $home "to" $to "ingress" $rule) }}
{{- end }}

{{- $all := include "mortise.releaseSelector" . }}
{{- $gateways := merge (dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" $home))) $pods.gateway }}
{{- $group := print $all "\nmortise.dev/multi-node: \"true\"" }}
{{- range $namespace := prepend .Values.teams $home }}
{{- $here := dict "root" $ "namespace" $namespace }}
{{- /* This closes every pod of the release, workers included. Each of the others opens something. */}}
{{- include "mortise.networkPolicy" (merge (dict "name" "closed" "to" $all) $here) }}

{{- $rule := dict "ports" (list (dict "port" 50051)) "from" (list $gateways) }}
{{- include "mortise.networkPolicy" (merge (dict "name" "worker" "to" (include "mortise.selector" (list $ "worker")) "ingress" $rule) $here) }}

{{- /* vLLM's processes on several nodes reach each other on ports that they choose. */}}
{{- $rule = dict "from" (list (dict "podSelector" (dict "matchLabels" (fromYaml $group)))) }}
{{- include "mortise.networkPolicy" (merge (dict "name" "multi-node" "to" $group "ingress" $rule) $here) }}

{{- /* The gateway's metrics are on its admin port, where everything else asks for the service token. */}}
{{- with $.Values.networkPolicy.metricsFrom }}
{{- $rule = dict "ports" (list (dict "port" 9464) (dict "port" 8001)) "from" . }}
{{- include "mortise.networkPolicy" (merge (dict "name" "metrics" "to" $all "ingress" $rule) $here) }}
{{- end }}
{{- end }}
{{- end }}

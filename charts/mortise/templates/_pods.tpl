{{/* What every pod's spec has. Takes (list $ SECTION), the section of the values that the pod follows. */}}
{{- define "mortise.pod" -}}
{{- $values := (first .).Values -}}
{{- /* A Service named mortise-… would become MORTISE_… variables. */ -}}
enableServiceLinks: false
securityContext: {{ include "mortise.podSecurityContext" (first .) }}
{{- with include "mortise.pullSecrets" (first .) | fromJsonArray }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with pick (get $values (last .)) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "mortise.podSecurityContext" -}}
{{- $context := deepCopy .Values.podSecurityContext -}}
{{- $detected := .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- if ternary $detected (eq (toString .Values.openShift) "true") (eq (toString .Values.openShift) "auto") -}}
  {{- range list "runAsUser" "runAsGroup" "fsGroup" }}
    {{- if eq (get $context . | int) 65532 }}{{ $_ := unset $context . }}{{ end }}
  {{- end }}
{{- end -}}
{{ toJson $context }}
{{- end }}

{{/* Spreads a service's pods over the nodes, unless its section says how. Takes (list $ SECTION). */}}
{{- define "mortise.spread" -}}
{{- $selector := dict "matchLabels" (include "mortise.selector" . | fromYaml) -}}
{{- $usual := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" -}}
topologySpreadConstraints:
  {{- range dig "topologySpreadConstraints" (list $usual) (get (first .).Values (last .)) }}
  - {{ merge (deepCopy .) (ternary dict (dict "labelSelector" $selector) (hasKey . "labelSelector")) | toJson }}
  {{- end }}
{{- end }}

{{/* Takes (list $ SECTION FIELD), and gives the items of that list, which is extraVolumes or extraVolumeMounts. */}}
{{- define "mortise.extra" -}}
{{- with get (get (first .).Values (index . 1)) (last .) }}{{ toYaml . }}{{ end }}
{{- end }}

{{- define "mortise.disruptionBudget" -}}
{{- with (get (first .).Values (last .)).podDisruptionBudget }}
{{- if .enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "mortise.metadata" $ | nindent 2 }}
spec:
  maxUnavailable: {{ .maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "mortise.selector" $ | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "mortise.container" -}}
{{- $values := (first .).Values -}}
name: {{ last . }}
image: {{ include "mortise.image" . | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
securityContext: {{ toJson $values.securityContext }}
resources: {{ (get $values (last .)).resources | default dict | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes (list $ SECTION VALUE). Pods restart when the value, which they read from a Secret, changes. */}}
{{- define "mortise.podMetadata" -}}
{{- $section := get (first .).Values (index . 1) -}}
labels:
  {{- $own := dict "mortise.dev/protocol" (include "mortise.protocol" .) }}
  {{- merge $own (include "mortise.labels" (slice . 0 2) | fromYaml) ($section.podLabels | default dict) | toYaml | nindent 2 }}
annotations:
  mortise.dev/secrets: {{ last . | toJson | sha256sum | trunc 16 | quote }}
  {{- with $section.podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes (list $ SECTION VARIABLES), which are YAML text. The section's own `env` follows, and of a name the last stays. */}}
{{- define "mortise.env" -}}
{{- $all := concat (last . | fromYamlArray) ((get (first .).Values (index . 1)).env | default list) -}}
{{- $last := dict -}}
{{- range $place, $variable := $all }}{{ $_ := set $last $variable.name $place }}{{ end -}}
{{- $kept := list -}}
{{- range $place, $variable := $all }}
  {{- if eq $place (get $last $variable.name) }}{{ $kept = append $kept $variable }}{{ end }}
{{- end -}}
{{ toYaml $kept }}
{{- end }}

{{/* The labels and annotations of a hook's pod. Takes (list $ NAME). */}}
{{- define "mortise.hookPodMetadata" -}}
{{- $hooks := (first .).Values.hooks -}}
labels: {{ merge (include "mortise.labels" . | fromYaml) $hooks.podLabels | toJson }}
annotations: {{ toJson $hooks.podAnnotations }}
{{- end }}

{{- define "mortise.teamsEnv" -}}
{{- with .Values.teams -}}
- {name: MORTISE_TEAM_NAMESPACE, value: {{ join " " . | quote }}}
{{- end }}
{{- end }}

{{- define "mortise.compilerEnv" -}}
- name: MORTISE_COMPILER_ADDRESS
  value: dns:///{{ include "mortise.name" (list . (print "compiler-" (include "mortise.protocol" .))) }}.{{ .Release.Namespace }}.svc:50052
{{- end }}

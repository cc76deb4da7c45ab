{{/* What every pod's spec has. Takes (list $ SECTION), the section of the values that the pod follows. */}}
{{- define "mortise.pod" -}}
{{- $values := (first .).Values -}}
{{- /* A Service named mortise-… would become MORTISE_… variables. */ -}}
enableServiceLinks: false
securityContext: {{ toJson $values.podSecurityContext }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with pick (get $values (last .)) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{ toYaml . }}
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
  {{- include "mortise.labels" (slice . 0 2) | nindent 2 }}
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

{{- define "mortise.compilerEnv" -}}
- name: MORTISE_COMPILER_ADDRESS
  value: dns:///{{ include "mortise.name" (list . "compiler") }}.{{ .Release.Namespace }}.svc:50052
{{- end }}

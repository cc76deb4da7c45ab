{{/* A helper that is about one component takes (list $ "component"). */}}

{{- define "mortise.name" -}}
{{- $release := (first .).Release.Name | replace "." "-" -}}
{{- $usual := ternary $release (print $release "-mortise") (contains "mortise" $release) -}}
{{- (first .).Values.fullnameOverride | default $usual | trunc 40 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "mortise.releaseSelector" -}}
app.kubernetes.io/name: mortise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "mortise.selector" -}}
{{ include "mortise.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "mortise.labels" -}}
{{- $root := first . -}}
{{- $own := dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (print "mortise-" $root.Chart.Version | replace "+" "_" | trunc 63)
-}}
{{ merge (include "mortise.selector" . | fromYaml) $own $root.Values.commonLabels | toYaml }}
{{- end }}

{{/* A second word in the list names the object, where that differs from its component. */}}
{{- define "mortise.metadata" -}}
name: {{ include "mortise.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "mortise.labels" (slice . 0 2) | nindent 2 }}
{{- end }}

{{/* The same for an object that each served namespace has. Takes (list $ COMPONENT NAME NAMESPACE). */}}
{{- define "mortise.metadataIn" -}}
{{ set (include "mortise.metadata" (initial .) | fromYaml) "namespace" (last .) | toYaml }}
{{- end }}

{{/* Takes (list $ OWN NAME), where OWN is a whole image name that may be empty, and NAME that of one of our images. */}}
{{- define "mortise.imageOr" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
{{- $name := index . 1 | default (print $image.registry "/" (last .) ":" ($image.tag | default $root.Chart.AppVersion)) -}}
{{- with $root.Values.global.imageRegistry }}
  {{- $name = print (trimSuffix "/" .) "/" (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $name "") -}}
{{- end -}}
{{ $name }}{{ with get $image.digests (last .) }}{{ if not (contains "@" $name) }}@{{ . }}{{ end }}{{ end }}
{{- end }}

{{- define "mortise.image" -}}
{{ include "mortise.imageOr" (list (first .) (get (first .).Values (last .)).image (last .)) }}
{{- end }}

{{- define "mortise.pullSecrets" -}}
{{- $secrets := list -}}
{{- range concat .Values.image.pullSecrets (.Values.global.imagePullSecrets | default list) }}
  {{- $secrets = append $secrets (ternary . (dict "name" .) (kindIs "map" .)) }}
{{- end -}}
{{ uniq $secrets | toJson }}
{{- end }}

{{/* The gRPC package. Services of releases with different ones do not find each other's compilers. */}}
{{- define "mortise.protocol" }}v2{{ end }}

{{/* Takes (list $ SECRET KEY VALUE). Without a value it keeps the one in the cluster, or makes one up. */}}
{{- define "mortise.secretValue" -}}
{{- $existing := lookup "v1" "Secret" (first .).Release.Namespace (index . 1) | dig "data" (index . 2) "" | b64dec -}}
{{ last . | default $existing | default (randAlphaNum 40) | b64enc }}
{{- end }}

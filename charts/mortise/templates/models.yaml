{{- range $name, $spec := .Values.models }}
---
apiVersion: mortise.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "mortise.labels" (list $ "model") | nindent 4 }}
spec: {{ toJson $spec }}
{{- end }}

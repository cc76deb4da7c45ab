{{- if and .Values.serviceToken.enabled (not .Values.serviceToken.existingSecret) }}
{{- $secret := include "mortise.service.tokenSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "mortise.metadata" (list . "service-token") | nindent 2 }}
data:
  token: {{ include "mortise.secretValue" (list . $secret "token" .Values.serviceToken.value) | quote }}
{{- end }}

{{- if and .Values.tls.existingSecret (not .Values.tls.enabled) }}
{{- fail "tls.existingSecret needs tls.enabled" }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $files := lookup "v1" "Secret" .Release.Namespace (include "mortise.service.tlsSecret" .) | dig "data" dict }}
{{- if not $files }}
{{- /* Workers are reached by their addresses, so every service goes by one name. The CA's key is not kept. */}}
{{- $authority := genCA "mortise-ca" 3650 }}
{{- $own := genSignedCert "mortise" nil (list "mortise") 3650 $authority }}
{{- $files = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "mortise.metadata" (list . "tls") | nindent 2 }}
data:
  {{- toYaml $files | nindent 2 }}
{{- end }}

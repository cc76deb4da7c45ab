{{- /* A role cannot grant less than a patch of the whole object, with which a gateway could pick the workers' image. */}}
{{- if .Values.gateway.admissionPolicy }}
{{- $gateway := list . "gateway" }}
{{- $account := include "mortise.name" $gateway }}
{{- $name := print .Release.Namespace "-" $account }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "mortise.labels" $gateway | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [mortise.dev], apiVersions: ["*"], resources: [modeldeployments], operations: [UPDATE]}
  matchConditions:
    - name: from-the-gateway
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - message: the gateway may change only the annotation mortise.dev/wake
      reason: Forbidden
      expression: >-
        object.spec == oldObject.spec
        {{- range list "labels" "ownerReferences" "finalizers" }}
        && object.metadata.?{{ . }} == oldObject.metadata.?{{ . }}
        {{- end }}
        && variables.before.all(key, key in variables.after)
        && variables.after.all(key, key == 'mortise.dev/wake' || variables.before[?key] == variables.after[?key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "mortise.labels" $gateway | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

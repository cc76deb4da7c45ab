{{- /* Helm installs crds/ once and never touches it again. */}}
{{- define "mortise.hook.apply-crd" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [modeldeployments.mortise.dev]
  verbs: [create, patch]
{{- end }}

{{- define "mortise.hook.await-operator" -}}
- {apiGroups: [mortise.dev], resources: [modeldeployments], verbs: [list]}
{{- end }}

{{- /* Workers belong to their ModelDeployments, which may outlive the release. */}}
{{- define "mortise.hook.remove-workers" -}}
{{ include "mortise.childRules" "list, delete" }}
- {apiGroups: [mortise.dev], resources: [modeldeployments], verbs: [list]}
- {apiGroups: [mortise.dev], resources: [modeldeployments/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- $hooks := list
  (dict "name" "apply-crd" "when" "pre-upgrade" "kind" "ClusterRole" "enabled" .Values.hooks.applyCrd)
  (dict "name" "await-operator" "when" "post-upgrade,post-rollback" "kind" "Role" "enabled" .Values.hooks.awaitOperator)
  (dict "name" "remove-workers" "when" "post-delete" "kind" "Role" "enabled" .Values.hooks.removeWorkers)
}}
{{- range $hooks }}
{{- if .enabled }}
{{- $hook := list $ .name }}
{{- $annotations := dict "helm.sh/hook" .when "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $rules := include (print "mortise.hook." .name) $ }}
{{- $teamRules := ternary $rules "" (eq .kind "Role") }}
{{- if eq .name "remove-workers" }}
{{- $teamRules = print $rules "\n" (include "mortise.teamSecretRule" (list $ "delete")) }}
{{- end }}
---
{{ include "mortise.account" (dict "root" $ "name" .name "kind" .kind "rules" $rules "teamRules" $teamRules "annotations" $annotations) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "mortise.metadata" $hook | nindent 2 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      {{- include "mortise.hookPodMetadata" $hook | nindent 6 }}
    spec:
      {{- include "mortise.pod" (list $ "operator") | nindent 6 }}
      serviceAccountName: {{ include "mortise.name" $hook }}
      restartPolicy: Never
      containers:
        - {{ include "mortise.container" (list $ "operator") | indent 10 | trim }}
          args: [--hook, {{ .name }}, --namespace, {{ quote $.Release.Namespace }}]
          env:
            {{- include "mortise.worker.defaultsEnv" $ | nindent 12 }}
{{- end }}
{{- end }}

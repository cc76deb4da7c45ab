{{- $test := list . "test" }}
apiVersion: v1
kind: Pod
metadata:
  {{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
  {{- $pod := include "mortise.hookPodMetadata" $test | fromYaml }}
  {{- merge (include "mortise.metadata" $test | fromYaml) (dict "annotations" $hook) $pod | toYaml | nindent 2 }}
spec:
  {{- include "mortise.pod" (list . "operator") | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  containers:
    - {{ include "mortise.container" (list . "operator") | indent 6 | trim }}
      command: [python, -c]
      args:
        - |
          {{- .Files.Get "files/models_answer.py" | nindent 10 }}
      env:
        - name: MORTISE_URL
          value: http://{{ include "mortise.name" (list . "gateway") }}:{{ .Values.gateway.service.port }}
        {{- include "mortise.keys.env" . | nindent 8 }}
      volumeMounts:
        {{- include "mortise.keys.volumeMounts" . | nindent 8 }}
  volumes:
    {{- include "mortise.keys.volumes" . | nindent 4 }}

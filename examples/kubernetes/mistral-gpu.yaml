# Mistral-7B on GPUs of 24 GB or more, asleep when idle. NOT RUN: it is only checked against the CRD.
# The model is gated, so first: kubectl create secret generic hub --from-literal=token=hf_…
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hub-cache
spec:
  accessModes: [ReadWriteMany] # workers on several nodes share it
  resources:
    requests: {storage: 50Gi}
---
apiVersion: mortise.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: mistral-7b
spec:
  model: mistralai/Mistral-7B-Instruct-v0.3
  dtype: bfloat16
  contextLength: 16384
  kvCacheSize: 5Gi
  hubTokenSecret: {name: hub}
  cacheVolume: {claimName: hub-cache}
  autoscaling: {minReplicas: 0, maxReplicas: 4, targetInFlight: 16, scaleDownDelaySeconds: 900}
  rollout: {maxSurge: 0} # no spare GPU is needed for an update
  resources:
    requests: {cpu: 4, memory: 24Gi}
    limits: {nvidia.com/gpu: 1}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

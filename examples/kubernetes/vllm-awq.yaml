# A 4-bit model on two GPUs, run by vLLM. Checked against the CRD, and not run.
apiVersion: mortise.dev/v1alpha1
kind: ModelDeployment
metadata: {name: qwen-32b}
spec:
  model: Qwen/Qwen2.5-32B-Instruct-AWQ
  engine: vllm
  vllm:
    tensorParallelSize: 2
    quantization: awq
    args: [--gpu-memory-utilization, "0.92"]
  contextLength: 16384
  autoscaling: {minReplicas: 1, maxReplicas: 4, targetInFlight: 32}
  rollout: {maxSurge: 0}
  resources:
    requests: {cpu: 8, memory: 48Gi}
    limits: {nvidia.com/gpu: 2}

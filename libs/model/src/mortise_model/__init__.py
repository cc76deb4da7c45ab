"""What the worker and the vLLM sidecar share: a model's files, and the common half of their gRPC service."""

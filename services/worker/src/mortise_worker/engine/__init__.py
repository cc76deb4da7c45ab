"""Scheduling, the KV cache's bookkeeping and sampling. Knows nothing of gRPC, nor of how a model is run."""

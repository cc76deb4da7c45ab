"""Offers the worker's gRPC calls in front of vLLM, so that the gateway sees no difference."""

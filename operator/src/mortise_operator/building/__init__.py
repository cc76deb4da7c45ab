"""Builds a model's Kubernetes objects from its spec and the chart's defaults."""

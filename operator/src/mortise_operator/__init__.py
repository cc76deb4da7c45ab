"""Reconciles ModelDeployments."""

"""Reads the cluster, and calls the gateways."""

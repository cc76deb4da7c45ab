"""Writes to the cluster: children, statuses, Events and the teams' Secrets."""

"""Traces and metrics, as every service has them. Logging is in `logs`."""

"""From a checked request to its events."""

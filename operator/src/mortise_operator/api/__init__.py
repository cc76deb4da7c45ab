"""What the operator has in the Kubernetes API: its CRD, the status, and the kinds and labels that it uses."""

"""What `mortise serve` does in the place of Kubernetes: it reads manifests, and keeps processes running."""

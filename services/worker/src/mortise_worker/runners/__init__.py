"""Ways to run a model's forward pass, behind the interface in `base`."""

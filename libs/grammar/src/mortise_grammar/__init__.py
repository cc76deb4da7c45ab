"""What the services agree on about constraints: their shape, their artifacts and how they are run."""

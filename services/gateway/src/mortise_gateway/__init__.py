"""The HTTP face of Mortise: requests in, constraints and tokens out, validated replies back."""

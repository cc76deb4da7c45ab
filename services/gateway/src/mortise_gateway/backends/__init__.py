"""What streams tokens to the gateway."""

"""Batched constrained generation: tokens in, tokens out."""

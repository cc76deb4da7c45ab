"""A model's files: finding them, and reading what they say."""

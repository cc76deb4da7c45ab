"""From a conversation to token ids."""

"""The loops that observe, decide and act, and what they remember between passes."""

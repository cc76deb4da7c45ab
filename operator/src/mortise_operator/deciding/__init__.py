"""Decides what a model should have and what its status says. Nothing here makes a call or reads a clock."""

"""Turns constraints into grammar text and FSM indices."""

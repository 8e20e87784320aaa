"""Evaluates what is constant, and removes what is dead."""

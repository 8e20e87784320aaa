"""Checks each pass's promise by running the model."""

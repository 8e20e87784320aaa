"""Reads and writes model files, and nothing more. May import `storage` and `graph`."""

"""Writes findings as JSON, or as sections for the terminal, Markdown and HTML. May not import `app`."""

"""Writes findings out: as JSON, and as an outline of sections that the terminal, Markdown and HTML share."""

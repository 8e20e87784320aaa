"""Compares two stages: which values correspond, which nodes changed, and where the numbers part."""

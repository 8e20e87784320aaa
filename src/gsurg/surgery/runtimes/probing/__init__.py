"""Varies a model for a check: fixes its noise, exposes its inner values, and forces float16 rounding."""

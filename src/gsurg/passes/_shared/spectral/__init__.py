"""The arithmetic of the STFT and its inverse, for every level."""

LOGARITHM_BUDGET = 40.0
"""In the bands that a pure tone leaves empty, a float32 spectrum is rounding noise, which a logarithm shows."""

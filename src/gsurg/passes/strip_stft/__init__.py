"""Moves a spectral front end to the host: up to the spectrum, the mel bands or their logarithm."""

LOGARITHM_BUDGET = 40.0
"""In the bands that a pure tone leaves empty, a float32 spectrum is rounding noise, which a logarithm shows."""

"""Moves a spectral front end to the host: up to the spectrum, the mel bands or their logarithm."""

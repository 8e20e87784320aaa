"""`strip-stft`: moves a spectral front end to the host, up to the spectrum, the mel bands or their logarithm.

`transform` reads the framing off the first operator, `fit` proposes host steps, and `probe` compares them with the
graph's values on noise.
"""

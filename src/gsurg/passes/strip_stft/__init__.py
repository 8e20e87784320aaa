"""`strip-stft`: moves a spectral front end to the host, up to the spectrum, the mel bands or their logarithm.

A front end is recognised by what it computes, on a `recording` of the graph's first layers:

1. `framing` guesses the hop and the window from a layer that may be the Fourier transform.
2. `conditioning` works out what happens to the waveform before that: padding, pre-emphasis, DC removal.
3. `spectrum` finds the last value that is the spectrum, its power or its mel bands.
4. `features` adds what follows: formulas such as a logarithm, and a normalisation of each band.

Each proposes host steps, which are accepted only if they reproduce the recorded values.
"""

"""Finds a vocoder's iSTFT head by what it computes, for `strip-istft` and `lower-istft`.

1. `search` takes from the signal's flow each node that might turn a spectrum into frames.
2. `candidate` treats all that is linear after it as a black box, and tries each `layout` of the spectrum.
3. `fit` recovers n_fft, hop, window and envelope from the black box's impulse responses.
4. `head` adds formulas for what comes before and after, and the `sizes`, to make an `istft` host step. It accepts
   the step only if that reproduces the model on every sample.

`linear` picks the heads that can become a convolution, and `lowering` writes that on ONNX.
May import `signal`, `spectral`, `surgery` and `host`.
"""

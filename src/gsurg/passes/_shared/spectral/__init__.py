"""The arithmetic of the STFT and its inverse.

`dft` and `synthesis` make the kernels in NumPy. `torch_stft` and `torch_istft` read and write these transforms in a
torch program, `dense_dft` says when a dense basis pays, and `dense_dft_rules` writes one in ONNX.
May import `surgery` and `host`.
"""

LOGARITHM_BUDGET = 40.0
"""The tolerance, in dB, for logarithmic features. A logarithm magnifies the rounding noise in empty bands."""

"""Makes a VAE encoder return its mean, and stop computing the rest.

It is checked against the original with the noise at zero, without the outputs that need the scale.
"""

from typing import Any

import numpy as np

NOTHING_FOUND = (
    "no output is one half of a layer's channels, sampled or not. "
    "If the model ends in both halves, give the mean's width, as in slice-mean:channels=64."
)


def compose(mix: Any, mix_bias: Any, weight: Any, bias: Any) -> tuple[Any, Any]:
    """One convolution for another followed by a 1x1 `mix`, such as a `quant_conv`. Biases may be None."""
    matrix = mix.reshape(mix.shape[:2]).astype(np.float64)
    shift = (np.zeros(len(matrix)) if bias is None else matrix @ bias) + (0 if mix_bias is None else mix_bias)
    return np.tensordot(matrix, weight, 1).astype(weight.dtype), shift.astype(weight.dtype)

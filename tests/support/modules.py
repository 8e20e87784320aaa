"""A small model with module paths, in which the first error and the error that matters lie apart."""

import numpy as np

from support.onnx_tools import model, noise


def encoder_and_decoder():
    """The encoder's result is a phase, so the output magnifies its errors, and not the decoder's."""
    return model(
        """g (float[B,64] x) => (float[B,64] y) {
            ["/side/MatMul"] s = MatMul(x, side)  ["/side/Mul"] quiet = Mul(s, little)
            ["/enc/first/MatMul"] h = MatMul(x, first)  ["/enc/Tanh"] t = Tanh(h)
            ["/enc/second/MatMul"] phase = MatMul(t, second)  ["/enc/Sin"] wave = Sin(phase)
            ["/dec/MatMul"] d = MatMul(wave, last)  ["/dec/Add"] y = Add(d, quiet) }""",
        side=noise(64, 64, seed=4),
        little=np.float32(1e-3),
        first=noise(64, 64, seed=1) / 8,
        second=noise(64, 64, seed=2) * 4,
        last=noise(64, 64, seed=3) / 8,
    )

"""Fourier bases and filter banks are told from learned weights by their content."""

import numpy as np
import pytest

from gsurg.passes._shared.lossy.filters import classify
from support.onnx_tools import noise


@pytest.mark.parametrize("size", [16, 20, 32])
def test_a_short_windowed_fourier_basis_is_told_from_weights(size):
    waves = np.exp(2j * np.pi * np.outer(np.arange(size // 2 + 1), np.arange(size)) / size)
    basis = np.concatenate([waves.real, waves.imag]).round(12) * np.hanning(size + 1)[:-1]
    assert classify(basis) == "Fourier basis"
    assert classify(basis.T) == "Fourier basis"
    assert all(classify(noise(size + 2, size, seed=seed)) == "learned" for seed in range(50))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wave", [np.sin, np.cos])
@pytest.mark.parametrize(("size", "window"), [(64, 64), (512, 512), (512, 400), (512, 80), (2048, 320)])
@pytest.mark.parametrize("shape", [np.hanning, np.ones])
def test_a_basis_is_known_with_rounding_noise_for_its_zeros_and_a_padded_window(
    dtype, wave, size, window, shape
):
    angles = dtype(2 * np.pi / size) * np.outer(np.arange(size // 2 + 1), np.arange(size)).astype(dtype)
    basis = wave(angles) * np.pad(shape(window), (size - window) // 2)
    assert classify(basis) == classify(basis.T) == "Fourier basis"


def test_weights_with_dead_or_dominant_rows_or_a_short_support_are_learned():
    for seed in range(50):
        dead, dominant, short = (noise(64, 128, seed=seed) for _ in range(3))
        dead[::2], short[:, 20:] = 0, 0
        dominant[:12] *= 1e4
        assert {classify(each) for each in (dead, dominant, short)} == {"learned"}

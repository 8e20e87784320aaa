"""Quantization grids. onnxruntime's own kernel and NumPy are the truth."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gsurg.passes._shared.quantization.grid import Scheme, plain_grid, round_to, searched_grid
from support.onnx_tools import model, noise, run, snr


@settings(max_examples=60)
@given(
    st.integers(1, 300),
    st.integers(1, 20),
    st.sampled_from([16, 32, 64, 128, 256]),
    st.sampled_from([4, 8]),
    st.booleans(),
    st.sampled_from([plain_grid, searched_grid]),
)
def test_onnxruntime_unpacks_what_was_packed(k, n, block, bits, symmetric, find_grid):
    matrix = noise(n, k, seed=k) + np.float32(0.3)
    packed = round_to(matrix, find_grid(matrix, Scheme(bits, block, symmetric)))
    stored = {"b": packed.data(), "s": packed.scales()} | ({} if symmetric else {"z": packed.zeros})
    node = f"com.microsoft.MatMulNBits<K={k}, N={n}, bits={bits}, block_size={block}>(x, {', '.join(stored)})"
    graph = model(f"g (float[{k},{k}] x) => (float[{k},{n}] y) {{ y = {node} }}", **stored)
    graph.opset_import.add(domain="com.microsoft", version=1)
    unpacked = run(graph, x=np.eye(k, dtype=np.float32))["y"].T
    np.testing.assert_allclose(unpacked, packed.restore(), atol=1e-5)
    assert snr(matrix, unpacked) > {4: 15, 8: 39}[bits]


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("gain", [1, 1e-25])
def test_the_search_beats_plain_rounding_and_keeps_zeros(symmetric, gain):
    matrix, scheme = noise(64, 256) * np.float32(gain), Scheme(symmetric=symmetric)
    matrix[3] = 0
    plain, searched = (
        round_to(matrix, find(matrix, scheme)).restore() for find in (plain_grid, searched_grid)
    )
    assert snr(matrix, searched) > snr(matrix, plain) + 0.4
    assert not searched[3].any()

"""Wherever the original runs, the optimized graph runs and agrees: at sizes of 0 and 1 too."""

import itertools

import numpy as np
import pytest

import gsurg
from support.onnx_tools import session
from support.random_graphs import feeds, random_graph, seeds

SIZES = [*itertools.product([0, 1, 2], [0, 1, 2, 6], [0, 1, 6]), (3, 9, 9), (6, 4, 4), (4, 3, 3), (2, 12, 1)]


@pytest.mark.parametrize("seed", seeds(300))
def test_before_and_after_agree(seed):
    source = random_graph(seed)
    result = gsurg.apply(source, ["optimize"], verify=False).model
    before, after, compared = session(source), session(result), 0
    for sizes in SIZES:
        try:
            expected = before(feeds(*sizes))
        except Exception:
            continue
        compared += 1
        for name, got in after(feeds(*sizes)).items():
            assert got.shape == expected[name].shape, sizes
            scale = np.abs(np.nan_to_num(expected[name], posinf=0, neginf=0)).max(initial=1)
            np.testing.assert_allclose(got, expected[name], rtol=1e-3, atol=1e-4 * scale, err_msg=str(sizes))
    assert compared
    assert gsurg.apply(result, ["optimize"], verify=False).report["stages"][1]["status"] == "unchanged"

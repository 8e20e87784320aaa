"""The rules that fix the sizes of reshapes hold on any graph, as long as no tensor is empty."""

import itertools

import numpy as np
import onnx_ir as ir
import pytest

from gsurg.passes._shared import cleanup
from gsurg.passes.fuse import heads
from gsurg.surgery.graph.onnx.rewrite import RuleSet, rewrite
from gsurg.surgery.run.context import Context
from support.onnx_tools import session
from support.random_graphs import feeds, random_graph, seeds

SIZES = [*itertools.product([1, 2], [1, 2, 6], [1, 6]), (3, 9, 9), (6, 4, 4)]


@pytest.mark.parametrize("seed", seeds(60))
def test_random_graphs_keep_their_values(seed):
    source = random_graph(seed)
    result = ir.from_proto(source)
    rewrite(result, RuleSet(cleanup.RULES, heads.RULES), Context(), max_growth_mb=0, merge=True)
    before, after, compared = session(source), session(result), 0
    for sizes in SIZES:
        try:
            expected = before(feeds(*sizes))
        except Exception:
            continue
        compared += 1
        for name, found in after(feeds(*sizes)).items():
            scale = np.abs(np.nan_to_num(expected[name], posinf=0, neginf=0)).max(initial=1)
            np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=1e-4 * scale, strict=True)
    assert compared

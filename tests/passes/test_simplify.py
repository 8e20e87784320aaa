"""`simplify`."""

import onnx
import pytest

from gsurg.testing import check_pass
from support.onnx_tools import VOC, as_proto, interface, model, ops

pytestmark = pytest.mark.slow


def test_simplify_keeps_metadata_and_defaults():
    result = as_proto(check_pass("simplify", VOC).model)
    assert len(ops(result)) < len(ops(VOC)) and result.metadata_props == onnx.load(VOC).metadata_props
    source = model("g (float[4] x, float[1] k) => (float[4] y) { t = Neg(k)  y = Mul(x, t) }", k=[2.0])
    assert list(interface(check_pass("simplify", source, changes=None).model)[0]) == ["x", "k"]

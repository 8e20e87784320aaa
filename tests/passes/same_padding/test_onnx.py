"""`same-padding` on ONNX."""

import numpy as np
import pytest

from gsurg.testing import check_pass
from support import cases
from support.onnx_tools import as_proto, model, noise, run


def test_a_dilated_conv_that_onnxruntime_fails_on():
    case = cases.load("dilated-same")
    result = check_pass("same-padding", case.path).model
    np.testing.assert_allclose(run(result, **case.inputs)["y"], case.outputs["y"], atol=1e-3)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(
    ("dims", "node", "kernel"),
    [
        ("T", "Conv<{}>(x, w)", [4]),
        ("T", "Conv<{}, strides=[3]>(x, w)", [5]),
        ("10", "Conv<{}, strides=[3]>(x, w)", [2]),
        ("H,9", "Conv<{}, strides=[1,2]>(x, w)", [2, 4]),
        ("D,H,W", "Conv<{}, strides=[2,1,2]>(x, w)", [3, 2, 1]),
        ("T", "ConvTranspose<{}, strides=[2]>(x, w)", [5]),
        ("H,W", "MaxPool<{}, kernel_shape=[3,2], strides=[2,2]>(x)", None),
        ("T", "AveragePool<{}, kernel_shape=[4]>(x)", None),
        ("T", "AveragePool<{}, kernel_shape=[3], strides=[2], count_include_pad=1>(x)", None),
    ],
)
def test_auto_pad_becomes_explicit(dims, node, kernel, mode):
    weights = {"w": noise(2, 2, *kernel)} if kernel else {}
    node = node.format(f'auto_pad="{mode}"')
    source = model(f"g (float[B,2,{dims}] x) => (float[] y) {{ y = {node} }}", **weights)
    result = as_proto(check_pass("same-padding", source).model)
    assert all(attribute.name != "auto_pad" for node in result.graph.node for attribute in node.attribute)


def test_an_average_that_leaves_its_padding_out_is_declined():
    text = """g (float[1,2,T] x) => (float[] y) {
        y = AveragePool<auto_pad="SAME_UPPER", kernel_shape=[3], strides=[2]>(x) }"""
    result = check_pass("same-padding", model(text), changes=False)
    assert "count in the average" in result.report["stages"][1]["declined"][0]["reason"]

"""The faults that users of other optimizers have met. The rules must be right without the verifier's help."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from gsurg.testing import check_pass
from support import cases
from support.onnx_tools import ops, session


def stored(model, elements):
    return [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) == elements]


ALSO_RIGHT = {
    "metadata-and-function": lambda model, run: model.metadata_props[0].value == "24000" and model.functions,
    "no-inflation": lambda model, run: model.ByteSize() < 10_000,
    "noise-kept": lambda model, run: (run()["y"] != run()["y"]).any(),
    "one-weight-two-norms": lambda model, run: "BatchNormalization" not in ops(model),
    "quantized-weight": lambda model, run: (
        "DequantizeLinear" in ops(model) and stored(model, 48)[0].data_type == onnx.TensorProto.UINT8
    ),
    "tied-table": lambda model, run: len(stored(model, 48 * 32)) == 1,
    "two-noises": lambda model, run: ops(model).count("RandomNormalLike") == 2,
}


@pytest.mark.parametrize("name", [name for name in cases.names("optimize") if cases.load(name).inputs])
def test_without_verification(name, cli):
    case = cases.load(name)
    assert cli("apply", case.path, "--pass", "optimize", "--no-verify", "-o", "out.onnx").code == 0
    model, run = onnx.load("out.onnx"), session(Path("out.onnx"))
    onnx.checker.check_model(model, full_check=True)
    outputs = run(case.inputs)
    assert list(outputs) == [port.name for port in case.model.graph.output]
    for output, expected in (case.outputs or {}).items():
        assert outputs[output].shape == expected.shape
        np.testing.assert_allclose(outputs[output], expected, rtol=1e-4, atol=1e-3)
    assert ALSO_RIGHT.get(name, lambda *_: case.outputs)(model, lambda: run(case.inputs))


@pytest.mark.parametrize("pass_name", ["fold", "optimize"])
@pytest.mark.parametrize("name", cases.names("optimize"))
def test_through_the_suite(name, pass_name):
    check_pass(pass_name, cases.load(name).path, changes=None)

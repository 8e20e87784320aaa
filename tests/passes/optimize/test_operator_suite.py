"""onnx's own operator tests, with their inputs made constant."""

import warnings

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import gsurg
from gsurg.surgery.graph.onnx.analysis import Analysis

pytestmark = pytest.mark.slow


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@pytest.fixture(scope="module")
def cases():
    """Those whose inputs and outputs are all plain tensors."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases(None)
    found = []
    for case in collected:
        inputs, outputs = ([as_array(value) for value in side] for side in case.data_sets[0])
        ports = (*case.model.graph.input, *case.model.graph.output)
        if all(port.type.HasField("tensor_type") for port in ports):
            found.append((case, [np.asarray(a) for a in inputs], [np.asarray(a) for a in outputs]))
    return found


def with_constant_inputs(source, inputs):
    model = onnx.ModelProto()
    model.CopyFrom(source)
    for port, array in zip(model.graph.input, inputs, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
    del model.graph.input[:]
    return ir.from_proto(model)


def constant_of(value):
    node = value.producer()
    if node is not None and node.op_type == "Identity":
        return constant_of(node.inputs[0])
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def is_right(result, expected, case):
    if expected.dtype.kind in "OU":
        return [item.decode() for item in result.flat] == list(
            expected.flat
        ) and result.shape == expected.shape
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return False
    # The suite's own tolerance, and a last place more for the types that it is too fine for.
    coarse = {"bfloat16": 2**-6, "float16": 2**-9}.get(expected.dtype.name, 0)
    arrays = result.astype(np.float64), expected.astype(np.float64)
    return np.allclose(*arrays, rtol=max(case.rtol, coarse), atol=max(case.atol, 1e-6), equal_nan=True)


@pytest.mark.long
def test_none_is_wrong_and_nine_in_ten_are_folded(cases):
    folded, wrong = 0, []
    for case, inputs, outputs in cases:
        result = gsurg.apply(with_constant_inputs(case.model, inputs), ["optimize"], verify=False).model
        constants = [constant_of(value) for value in result.graph.outputs]
        folded += all(array is not None for array in constants)
        if not all(a is None or is_right(a, b, case) for a, b in zip(constants, outputs, strict=True)):
            wrong.append(case.name)
    print(f"{folded} of {len(cases)} folded")
    assert not wrong
    assert len(cases) > 1500 and folded >= 0.9 * len(cases)


def test_inferred_types_and_sizes_are_the_real_ones(cases):
    wrong = []
    for case, _, outputs in cases:
        model = ir.from_proto(case.model)
        known = Analysis.of(model)
        for value, expected in zip(model.graph.outputs, outputs, strict=True):
            shape = known.shape(value)
            sizes = zip(shape or (), expected.shape, strict=False)
            if shape is not None and (
                len(shape) != expected.ndim or any(isinstance(a, int) and a != b for a, b in sizes)
            ):
                wrong.append(case.name)
    assert not wrong

"""`int8` in the form for accelerators."""

import numpy as np
import onnx
import pytest

import gsurg
from gsurg.surgery.errors import InputError
from support.onnx_tools import model, noise, ops, run
from support.voices import apply, kernel, loss, reasons, sentences, signals, speaker

SHAPE = (1, 16, 50)


def block():
    return model(
        """g (float[1,16,T] x) => (float[1,U,8] y, float[1,16,T] s) {
            a = Conv<pads=[1,1]>(x, v, b)  r = Relu(a)  s = Add(r, x)  u = ConvTranspose<strides=[2]>(s, w)
            t = Transpose<perm=[0,2,1]>(u)  n = LayerNormalization(t, gain, b)  p = MatMul(n, m)  y = Mul(p, k) }""",
        v=kernel(16, 16, 3),
        w=kernel(16, 16, 4, seed=1),
        m=kernel(16, 8, seed=2),
        b=noise(16) / 4,
        gain=1 + noise(16, seed=3) / 10,
        k=0.5,
    )


def constants(result):
    found = {each.name: each for each in result.graph.initializer}
    found |= {node.output[0]: node.attribute[0].t for node in result.graph.node if node.op_type == "Constant"}
    return {name: onnx.numpy_helper.to_array(tensor) for name, tensor in found.items()}


def zeros(result):
    stored = constants(result)
    return [stored[node.input[2]] for node in result.graph.node if node.op_type == "QuantizeLinear"]


@pytest.mark.parametrize(("bits", "least"), [(8, 22), (16, 33)])
def test_every_operator_is_between_a_pair(bits, least):
    result, _ = apply(block(), f"int8:form=qdq,activations={bits},min_snr={least}", signals(*SHAPE, count=12))
    makers = {name: node.op_type for node in result.graph.node for name in node.output}
    operators = [
        node for node in result.graph.node if "QuantizeLinear" not in node.op_type.replace("Deq", "Q")
    ]
    for node in (node for node in operators if node.op_type != "Constant"):
        assert {makers[name] for name in node.input} == {"DequantizeLinear"}
        assert [each.op_type for each in result.graph.node if node.output[0] in each.input] == [
            "QuantizeLinear"
        ]
    assert {(each.dtype.name, each.shape) for each in zeros(result)} == {(f"uint{bits}", ())}
    assert loss(block(), result, signals(*SHAPE, first=99, gains=0.8)[0]) > least - 2


def test_tensorrt_gets_signed_activations_around_zero():
    result = gsurg.apply(
        block(), "int8:min_snr=20", inputs=signals(*SHAPE, count=12), target="tensorrt"
    ).model
    assert {(each.dtype.name, each.item()) for each in zeros(result)} == {("int8", 0)}
    assert loss(block(), result, signals(*SHAPE, first=99, gains=0.8)[0]) > 18
    with pytest.raises(InputError, match="TensorRT has no 16-bit"):
        gsurg.apply(block(), "int8:activations=16", target="tensorrt")


def test_without_inputs_only_the_weights_are_behind_a_dequantize():
    result, stage = apply(block(), "int8:form=qdq")
    assert ops(result).count("DequantizeLinear") == 3 and "QuantizeLinear" not in ops(result)
    assert any("real --inputs" in note for note in stage["notes"])


def test_a_longer_sentence_than_any_sample_keeps_its_alignment():
    result, stage = apply(speaker(), "int8:form=qdq,activations=16", sentences())
    assert "whole numbers" in reasons(stage)
    result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ("durations", "token"))
    found = run(result, x=noise(1, 64, 90, seed=9))
    assert np.array_equal(found["token"], np.repeat(np.arange(90), found["durations"].ravel().astype(int)))


def test_what_reaches_a_duration_through_a_comparison_stays_in_float():
    source = model(
        """g (float[T,16] x) => (float[U] y) {
            h = MatMul(x, w)  t = Tanh(h)  above = Greater(t, zero)  ones = Cast<to=1>(above)
            count = ReduceSum<keepdims=0>(ones)  half = Mul(count, k)  length = Ceil(half)
            y = Range(zero, length, k) }""",
        w=kernel(16, 16),
        zero=0.0,
        k=0.5,
    )
    result, stage = apply(source, "int8:form=qdq", signals(3, 16))
    assert "QuantizeLinear" not in ops(result) and "rounded duration" in reasons(stage)


def test_durations_and_masks_stay_in_float():
    _, stage = apply(speaker(), "int8:form=qdq,activations=16", sentences())
    assert "rounded duration" in reasons(stage) and stage["numerics"]["heard"]["mel_gap"] < 0.7

    text = "g (float[T,16] x) => (float[T,16] y) { h = MatMul(x, w)  m = Add(h, mask)  y = Softmax(m) }"
    source = model(text, w=kernel(16, 16), mask=np.where(np.arange(16) < 12, 0, -1e9))
    result, stage = apply(source, "int8:form=qdq,activations=16", signals(300, 16))
    assert "mask" in reasons(stage) and loss(source, result, {"x": noise(9, 16, seed=99)}) > 35

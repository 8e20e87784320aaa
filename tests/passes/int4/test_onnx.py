"""`int4` on small graphs. Every result runs in onnxruntime's own kernels, and NumPy is the truth."""

import numpy as np
import onnx
import pytest

import gsurg
from gsurg.surgery.errors import CheckError, InputError
from gsurg.testing import check_pass
from support import cases
from support.half import all_nodes
from support.old_runtime import UNPACKS_ODD_BLOCKS
from support.onnx_tools import model, noise, ops, run, session, snr, two_layers


def quantize(source, options="", inputs=None, **arguments):
    result = gsurg.apply(source, f"int4:{options}" if options else "int4", inputs=inputs, **arguments)
    onnx.checker.check_model(result.model, full_check=True)
    return result.model, result.report["stages"][1]


def linear(weight, output="y"):
    rows, columns = weight.shape
    return model(
        f"g (float[T,{rows}] x) => (float[T,{columns}] {output}) {{ {output} = MatMul(x, w) }}", w=weight
    )


def loss(source, result, **feeds):
    truth, got = session(source)(feeds), session(result, optimize=True)(feeds)
    return min(snr(truth[name], got[name]) for name in truth)


def attributes(result):
    nodes = [node for node in all_nodes(result.graph) if node.op_type == "MatMulNBits"]
    return [{a.name: a.i for a in node.attribute} for node in nodes]


def weights(result):
    return [tensor.name for tensor in result.graph.initializer if len(tensor.dims) > 1]


def speech_like(rows, columns, seed):
    """Correlated, with a few loud channels, as real activations are."""
    mixing = noise(12, columns, seed=100) * np.where(np.arange(columns) % 16, 1, 8).astype(np.float32)
    return noise(rows, 12, seed=seed) @ mixing + noise(rows, columns, seed=seed + 50) / 2


@pytest.mark.parametrize("with_inputs", [True, False])
@pytest.mark.parametrize("name", cases.names("int4"))
def test_case(name, with_inputs):
    case = cases.load(name)
    result = check_pass("int4", case.model, inputs=case.inputs if with_inputs else None).model
    (found,) = attributes(result)
    assert (found["bits"], found["block_size"], found["accuracy_level"]) == (4, 32, 4)
    assert not {"MatMul", "Gemm", "Transpose"} & set(ops(result))
    assert "W" not in weights(result)
    assert snr(case.outputs["y"], run(result, **case.inputs)["y"]) > 18
    assert loss(case.model, result, x=noise(*case.inputs["x"].shape)) > 17


def test_rtn_is_plain_rounding():
    weight = noise(32, 5)
    result, _ = quantize(linear(weight), "method=rtn,accuracy_level=1", inputs={"x": noise(4, 32)})
    scales = weight[np.abs(weight).argmax(axis=0), range(5)] / -8
    expected = np.clip(np.rint(weight / scales), -8, 7) * scales
    np.testing.assert_allclose(run(result, x=np.eye(32, dtype=np.float32))["y"], expected, atol=1e-6)


@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("trans_b", [0, 1])
@pytest.mark.parametrize("bias", [(24,), (5, 1), None])
def test_gemm_with_all_its_attributes(trans_a, trans_b, bias):
    x, weight = noise(5, 40), noise(40, 24, seed=1)
    offset = 9 * noise(*bias, seed=2) if bias else 0
    fed = np.ascontiguousarray(x.T) if trans_a else x
    source = model(
        f"g (float{list(fed.shape)} x) => (float[5,24] y) {{ y = Gemm<transA={trans_a}, transB={trans_b},"
        f" alpha=0.5, beta=-2.0>(x, w{', c' if bias else ''}) }}",
        w=weight.T if trans_b else weight,
        c=offset,
    )
    result, _ = quantize(source, "bits=8", inputs={"x": fed})
    assert all(len(node.input) == 3 for node in result.graph.node if node.op_type == "MatMulNBits")
    assert snr(0.5 * x @ weight - 2 * offset, run(result, x=fed)["y"]) > 38


def test_a_weight_behind_casts_is_shared_with_subgraphs_and_packed_once():
    source = model(
        """g (float[T,64] x, bool go) => (float[T,64] y) {
            c = Cast<to=1>(w)  t = Transpose(c)  h = MatMul(x, t)
            y = If(go) <then_branch = a () => (float[T,64] p) { p = Gemm<transB=1>(h, c) },
                        else_branch = b () => (float[T,64] q) { q = MatMul(h, t) }> }""",
        w=noise(64, 64).astype(np.float16),
    )
    result, _ = quantize(source)
    assert len(attributes(result)) == 3
    assert weights(result) == ["w_q4", "w_q4_scales"]
    assert all(loss(source, result, x=noise(9, 64), go=np.array(go)) > 16 for go in (True, False))


@pytest.mark.parametrize(
    ("options", "width"),
    [
        pytest.param(options, width, marks=[UNPACKS_ODD_BLOCKS] if width == 72 and "false" in options else [])
        for options in ("", ",symmetric=false", ",bits=8", ",block_size=16,symmetric=false")
        for width in (64, 72)
    ],
)
def test_a_tied_table_is_stored_once(options, width):
    table = noise(50, width)
    source = model(
        f"g (int64[B,T] ids) => (float[B,T,{width}] e, float[B,T,50] y) "
        "{ e = Gather(table, ids)  t = Transpose(table)  y = MatMul(e, t) }",
        table=table,
    )
    result, _ = quantize(source, f"embeddings=true{options}")
    assert sum(len(tensor.dims) == 3 for tensor in result.graph.initializer) == 1
    assert "table" not in weights(result)
    assert loss(source, result, ids=np.array([[0, 49, -1], [7, 7, 3]])) > 18


FOURIER = np.cos(2 * np.pi * np.outer(np.arange(64), np.arange(33)) / 64) * np.hanning(64)[:, None]
LEFT = {
    "the left operand": ("t = Transpose(x)  y = MatMul(w, t)", noise(64, 64)),
    "3 dimensions": ("y = MatMul(x, w)", noise(2, 64, 8)),
    "not make it smaller": ("r = ReduceMax(x)  y = MatMul(r, w)", noise(1, 64)),
    "infinite": ("y = MatMul(x, w)", np.where(np.eye(64), -np.inf, 1)),
    "Fourier basis": ("y = MatMul(x, w)", FOURIER),
    "run fold": ("n = Neg(w)  y = MatMul(x, n)", noise(64, 64)),
    "quantized already": (
        "s = Constant<value_float=0.1>()  d = DequantizeLinear(w, s)  y = MatMul(x, d)",
        np.eye(64, dtype=np.int8),
    ),
    "cannot stand for Conv": (
        "s = Constant<value_ints=[1,64,-1]>()  r = Reshape(x, s)  y = Conv(r, w)",
        noise(8, 64, 1),
    ),
    "computed from constants": (
        "s = Constant<value_ints=[1,64,-1]>()  r = Reshape(x, s)  n = Neg(w)  y = Conv(r, n)",
        noise(8, 64, 1),
    ),
    "embeddings=true": ("i = ArgMax(x)  y = Gather(w, i)", noise(64, 64)),
}


@pytest.mark.parametrize("reason", LEFT)
def test_every_matrix_that_is_left_is_listed(reason):
    body, weight = LEFT[reason]
    source = model(f"g (float[2,64] x) => (float[2,64] z) {{ {body}  z = Relu(x) }}", w=weight)
    _, stage = quantize(source)
    assert stage["status"] == "unchanged"
    assert [each["subject"] for each in stage["declined"] if reason in each["reason"]] == ["y"]


def test_keep_and_inputs_with_defaults():
    source = two_layers()
    source.graph.input.append(onnx.helper.make_tensor_value_info("a", 1, [64, 64]))
    _, stage = quantize(source, "keep=y")
    assert ["default" in stage["declined"][0]["reason"], stage["declined"][1]["reason"]] == [
        True,
        "keep= names it",
    ]


def deep(layers=4, width=96):
    """A residual network, whose last layer repeats the first one's weight."""
    body = "  ".join(
        f"m{i} = MatMul(h{i}, w{i % (layers - 1)})  a{i} = Tanh(m{i})  h{i + 1} = Add(h{i}, a{i})"
        for i in range(layers)
    )
    matrices = {f"w{i}": noise(width, width, seed=i) / 100 for i in range(layers - 1)}
    text = f"g (float[T,{width}] h0) => (float[T,{width}] y) {{ {body}  y = Sub(h{layers}, h0) }}"
    return model(text, **matrices)


def test_real_inputs_calibrate_and_help_on_others():
    source, other = deep(), speech_like(300, 96, seed=20)
    samples = [{"h0": speech_like(100, 96, seed)} for seed in range(5)]
    blind, _ = quantize(source, "method=search", samples)
    calibrated, stage = quantize(source, inputs=samples)
    assert (stage["figures"]["calibration_samples"], stage["figures"]["calibrated_matrices"]) == (4, 3)
    assert loss(source, calibrated, h0=other) > loss(source, blind, h0=other) + 4
    assert stage["figures"]["snr"] == pytest.approx(loss(source, calibrated, **samples[-1]), abs=0.3)


def test_held_out_and_made_up_samples_never_shape_the_weights():
    def tensors(options, inputs):
        return [each.raw_data for each in quantize(deep(), options, inputs)[0].graph.initializer]

    first, second, third = ({"h0": speech_like(50, 96, seed)} for seed in range(3))
    assert tensors("", [first, second]) == tensors("", [first, third]) != tensors("", [second, third])
    assert tensors("", None) == tensors("method=search", first)


def test_silence_alone_falls_back_to_the_search():
    source = linear(noise(64, 64))
    result, stage = quantize(source, inputs={"x": np.zeros((4, 64), np.float32)})
    assert stage["figures"]["calibrated_matrices"] == 0
    assert loss(source, result, x=noise(8, 64)) > 19


def uneven():
    """Eight branches, of which two are far louder than the rest."""
    body = "  ".join(f"b{i} = MatMul(x, w{i})" for i in range(8))
    matrices = {f"w{i}": noise(64, 64, seed=i) * (1 if i in (2, 5) else 0.02) for i in range(8)}
    return model(
        f"g (float[T,64] x) => (float[T,64] y) {{ {body}  y = Sum(b0, b1, b2, b3, b4, b5, b6, b7) }}",
        **matrices,
    )


@pytest.mark.parametrize("inputs", [None, [{"x": noise(80, 64, seed=n)} for n in range(3)]])
def test_min_snr_moves_only_the_sensitive_matrices(inputs):
    result, stage = quantize(uneven(), "min_snr=33", inputs)
    assert stage["figures"]["at_8_bits"] == ["w2", "w5"]
    assert [found["bits"] for found in attributes(result)] == [4, 4, 8, 4, 4, 8, 4, 4]
    assert loss(uneven(), result, x=noise(50, 64, seed=7)) > 33


def test_max_mb_spends_its_room_on_the_sensitive_matrices(tmp_path):
    limit = quantize(uneven())[0].ByteSize() + 5500
    _, stage = quantize(uneven(), f"max_mb={limit / 1e6}", output=tmp_path / "out.onnx")
    assert stage["figures"]["at_8_bits"] == ["w2", "w5"]
    assert (tmp_path / "out.onnx").stat().st_size <= limit


@pytest.mark.parametrize("options", ["min_snr=70", "max_mb=0.01", "min_snr=33,max_mb=0.024"])
def test_a_budget_out_of_reach_is_said_and_nothing_is_written(options, tmp_path):
    with pytest.raises(CheckError, match="out of reach"):
        quantize(uneven(), options, output=tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_a_plainly_broken_result_fails():
    weight = noise(64, 64)
    source = model(
        "g (float[T,64] x) => (float[T,64] y) { p = MatMul(x, a)  q = MatMul(x, b)  y = Sub(p, q) }",
        a=weight,
        b=weight + noise(64, 64, seed=1) / 50,
    )
    with pytest.raises(CheckError, match="plainly broken"):
        quantize(source)


@pytest.mark.parametrize(("apart", "is_poor"), [(0.5, True), (10, False)])
def test_a_poor_result_is_a_warning(apart, is_poor):
    weight = noise(64, 64)
    source = model(
        "g (float[T,64] x) => (float[T,64] y) { p = MatMul(x, a)  q = MatMul(x, b)  y = Sub(p, q) }",
        a=weight,
        b=weight + apart * noise(64, 64, seed=1),
    )
    _, stage = quantize(source)
    assert (stage["figures"]["snr"] < 15) == is_poor
    assert any(note.startswith("WARNING") and "--inputs" in note for note in stage["notes"]) == is_poor


@pytest.mark.parametrize(
    ("taken", "given", "end", "is_audio"),
    [
        ("1,T,32", "1,T,2048", "Tanh(h)", False),
        ("1,32", "1,2048", "Identity(h)", False),
        ("1,32", "1,2048", "Tanh(h)", True),
        ("1,T,32", "1,N", "Flatten(h)", True),
    ],
    ids=["logits", "the last token's logits", "a clip of one length", "a loud clip of any length"],
)
def test_only_audio_is_judged_by_its_spectrogram(taken, given, end, is_audio):
    text = f"g (float[{taken}] x) => (float[{given}] y) {{ h = MatMul(x, w)  y = {end} }}"
    _, stage = quantize(model(text, w=noise(32, 2048)))
    assert (stage["figures"]["spectrogram_snr"] is not None) == is_audio


def test_an_arg_max_that_tips_is_not_broken():
    source = model(
        "g (float[T,64] x) => (int64[T,1] y) { h = MatMul(x, w)  y = ArgMax<axis=1>(h) }", w=noise(64, 64)
    )
    _, stage = quantize(source, "method=search", {"x": noise(200, 64)})
    assert stage["figures"]["tipped_samples"] == 1
    assert 19 < stage["figures"]["snr"] < 24


def test_logits_get_kl_and_agreement():
    source, x = linear(noise(64, 40) / 4, "logits"), noise(100, 64)
    result, stage = quantize(source, "method=search,accuracy_level=1", {"x": x})
    p, q = (np.exp(run(each, x=x)["logits"].astype(float)) for each in (source, result))
    p, q = p / p.sum(1, keepdims=True), q / q.sum(1, keepdims=True)
    expected = {
        "kl": (p * np.log(p / q)).sum(1).mean(),
        "top1_agreement": np.mean(p.argmax(1) == q.argmax(1)),
    }
    assert stage["figures"]["logits"]["logits"] == pytest.approx(expected, rel=1e-3)
    assert "logits" not in quantize(linear(noise(64, 40)))[1]["figures"]


@pytest.mark.parametrize("passes", [["fp16", "int4"], ["int4", "fp16"]])
@pytest.mark.parametrize("inputs", [None, [{"x": noise(99, 64, seed=n)} for n in range(2)]])
def test_it_composes_with_fp16_in_either_order(passes, inputs, tmp_path):
    result = gsurg.apply(two_layers(), passes, tmp_path / "out.onnx", inputs).model
    assert ops(result) == ["Cast", "MatMulNBits", "Relu", "MatMulNBits", "Cast"]
    assert {tensor.data_type for tensor in result.graph.initializer} == {
        onnx.TensorProto.UINT8,
        onnx.TensorProto.FLOAT16,
    }
    assert loss(two_layers(), result, x=noise(20, 64, seed=5)) > 16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("method=gptq", "Add --inputs"),
        ("block_size=24", "not allowed"),
        ("bits=3", "not allowed"),
        ("max_mb=0", "above 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        quantize(two_layers(), options)


@pytest.mark.parametrize("options", ["", ",symmetric=false", ",bits=8", ",method=rtn,block_size=16"])
@pytest.mark.parametrize("operator", ["Conv<pads=[1,1]>", "ConvTranspose<strides=[2]>"])
def test_convolutions_when_asked(operator, options):
    text = f"g (float[1,100,T] x) => (float[1,100,U] y) {{ h = Conv(x, v)  y = {operator}(h, w) }}"
    source = model(text, v=noise(100, 100, 1) / 10, w=noise(100, 100, 3, seed=1))
    inputs = [{"x": noise(1, 100, 300, seed=seed)} for seed in range(3)]
    left, stage = quantize(source, options[1:], inputs)
    assert left.ByteSize() >= source.ByteSize() and "convolutions=true" in stage["declined"][0]["reason"]
    result, _ = quantize(source, f"convolutions=true{options}", inputs)
    assert result.ByteSize() < source.ByteSize() * (0.33 if "bits" in options else 0.22)
    assert loss(source, result, x=noise(1, 100, 30, seed=9)) > (38 if "bits" in options else 16)


def test_the_budget_gives_up_rounded_activations_before_it_fails():
    weight, x = noise(64, 64), noise(50, 64, seed=1)
    weight[::32], x[:, ::32] = 0, 1000
    result, stage = quantize(linear(weight), "min_snr=35", [{"x": x}, {"x": x[::-1].copy()}])
    assert attributes(result)[0]["accuracy_level"] == stage["figures"]["accuracy_level"] == 1
    assert loss(linear(weight), result, x=x) > 35

"""`fp16` on small graphs. onnx.reference judges each result, since it computes in true half precision."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gsurg
from gsurg.surgery.errors import CheckError, InputError
from gsurg.surgery.run.protocol import Pass
from gsurg.testing import check_pass
from support import cases
from support.half import all_nodes, ops_in_half, reference
from support.onnx_tools import model, noise, ops, session, snr, two_layers

EYE = np.eye(8)[::-1]


def convert(source, options="", inputs=None):
    result = check_pass(f"fp16:{options}" if options else "fp16", source, inputs=inputs, changes=None)
    onnx.checker.check_model(result.model, full_check=True)
    session(result.model, optimize=True)
    return result.model, result.report["stages"][1]


def reasons(stage):
    return {each["subject"]: each["reason"] for each in stage["declined"]}


def loss(source, result, **feeds):
    truth, got = reference(source)(feeds), reference(result)(feeds)
    assert all(got[name].dtype == truth[name].dtype for name in truth)
    return min(snr(truth[name], got[name]) for name in truth)


def stored(result):
    return {
        onnx.TensorProto.DataType.Name(t.data_type) for t in result.graph.initializer if np.prod(t.dims) > 999
    }


@pytest.mark.parametrize("with_inputs", [True, False])
@pytest.mark.parametrize("name", cases.names("fp16"))
def test_case(name, with_inputs):
    case = cases.load(name)
    result, _ = convert(case.model, inputs=case.inputs if with_inputs else None)
    assert "MatMul" in ops_in_half(result) or (name, with_inputs) == ("sample-rate", False)
    outputs = reference(result)(case.inputs)
    for output, expected in case.outputs.items():
        assert outputs[output].dtype == np.float32
        np.testing.assert_allclose(outputs[output], expected, rtol=3e-3, atol=1e-5)


def test_the_verifier_sees_overflow_that_a_cpu_hides():
    source = model("g (float[4] x) => (float[4] y) { q = Mul(x, x)  y = Sqrt(q) }")
    naive = model(
        "g (float[4] x) => (float[4] y) { h = Cast<to=10>(x)  p = Mul(h, h)  r = Sqrt(p)  y = Cast<to=1>(r) }"
    )
    feeds = {"x": np.full(4, 700, np.float32)}
    assert np.allclose(session(naive)(feeds)["y"], 700)
    halve = Pass("naive", "", {"onnx": lambda *_: ir.from_proto(naive)}, promise="budget")
    with pytest.raises(CheckError, match="infinite"):
        gsurg.apply(source, halve, inputs=feeds)


def test_neighbours_join_the_products_so_casts_are_few():
    source = two_layers()
    result, stage = convert(source)
    assert ops(result) == ["Cast", "MatMul", "Relu", "MatMul", "Cast"]
    assert stored(result) == {"FLOAT16"}
    assert stage["figures"]["snr"] == pytest.approx(loss(source, result, x=noise(3, 64)), abs=4)
    assert convert(result)[1]["status"] == "unchanged"


def test_half_inputs_and_outputs_on_request_but_not_for_a_mask():
    assert ops(gsurg.apply(two_layers(), "fp16:keep_io=false").model) == ["MatMul", "Relu", "MatMul"]
    case = cases.load("mask-overflow")
    result = gsurg.apply(case.model, "fp16:keep_io=false")
    feeds = result.steps.before(case.inputs)
    assert (feeds["x"].dtype, feeds["mask"].dtype) == (np.float16, np.float32)
    np.testing.assert_allclose(reference(result.model)(feeds)["y"], case.outputs["y"], atol=1e-3)


def test_an_input_beyond_the_range_of_half_stays_float32_whatever_reads_it():
    source = model("g (float[T] x) => (float[T] y) { y = Dropout(x) }")
    x = np.full(4, 1e6, np.float32)
    result = gsurg.apply(source, "fp16:keep_io=false", inputs={"x": x})
    assert np.array_equal(reference(result.model)(result.steps.before({"x": x}))["y"], x)


def test_operators_far_from_any_product_are_left_alone():
    _, stage = convert(model("g (float[N] x) => (float[N] y) { a = Relu(x)  y = Tanh(a) }"))
    assert stage["status"] == "unchanged"


HARD = {
    # The samples are tame in each of these, so only the structure can warn of the inputs beside it.
    "rms norm": (
        "h = MatMul(x, m)  q = Pow(h, two)  v = ReduceMean(q, last)  e = Add(v, eps)  s = Sqrt(e)"
        "  r = Reciprocal(s)  n = Mul(h, r)  y = MatMul(n, m)",
        900,
        "variance",
    ),
    "layer norm": ("h = MatMul(x, m)  q = LayerNormalization(h, ones)  y = MatMul(q, m)", 900, "variance"),
    "epsilon": ("h = MatMul(x, m)  a = Abs(h)  q = Add(a, eps)  l = Log(q)  y = MatMul(l, m)", 0, "epsilon"),
    "phase": (
        "h = MatMul(x, m)  c = CumSum(h, zero)  q = Mul(c, two)  s = Sin(q)  y = MatMul(s, m)",
        64,
        "phase",
    ),
    "count": (
        "h = MatMul(x, m)  t = ReduceSum(h, first)  n = Size(x)  f = Cast<to=1>(n)  q = Div(t, f)  b = Add(h, q)"
        "  y = MatMul(b, m)",
        8,
        "counts",
    ),
}


@pytest.mark.parametrize("name", HARD)
def test_structure_protects_against_inputs_that_no_sample_showed(name):
    body, level, reason = HARD[name]
    numbers = {"two": 2.0, "eps": 1e-9, "zero": 0, "last": [-1], "first": [0], "ones": np.ones(8)}
    source = model(f"g (float[T,8] x) => (float[T,8] y) {{ {body} }}", m=EYE, **numbers)
    result, stage = convert(source, inputs={"x": 1 + noise(4, 8) / 10})
    assert reason in reasons(stage)["q"]
    assert ops_in_half(result).count("MatMul") == 2
    x = level * np.random.default_rng(0).choice([1, 0.5, 0.25], (9000, 8)).astype(np.float32)
    assert loss(source, result, x=x) > 55


def test_rotary_angles_stay_wide_at_positions_that_no_sample_showed():
    source = model(
        """g (float[T,8] x, int64[T,1] position) => (float[T,8] y) {
            p = Cast<to=1>(position)  angle = MatMul(p, rates)  c = Cos(angle)
            h = MatMul(x, m)  r = Mul(h, c)  y = MatMul(r, m) }""",
        m=EYE,
        rates=[0.7 ** np.arange(8)],
    )
    result, stage = convert(source)
    assert "rotary" in reasons(stage)["angle"]
    assert ops_in_half(result) == ["MatMul", "Mul", "MatMul"]
    assert loss(source, result, x=noise(4, 8), position=np.arange(4)[:, None] + 70_001) > 55


def test_a_snake_is_no_phase_and_no_variance():
    source = model(
        """g (float[T,8] x) => (float[T,8] y) {
            h = MatMul(x, m)  s = Sin(h)  q = Pow(s, two)  a = Add(h, q)  y = MatMul(a, m) }""",
        m=EYE,
        two=2.0,
    )
    assert ops_in_half(convert(source)[0]) == ["MatMul", "Sin", "Pow", "Add", "MatMul"]


def test_a_mask_stays_wide_though_the_samples_mask_nothing():
    case = cases.load("mask-overflow")
    result, _ = convert(case.model, inputs={"x": noise(2, 8), "mask": np.zeros((2, 8), np.float32)})
    np.testing.assert_allclose(reference(result)(case.inputs)["y"], case.outputs["y"], atol=1e-3)


def test_what_feeds_a_rounding_stays_wide():
    source = model(
        "g (float[T,8] x) => (int64[T,8] y) { h = MatMul(x, m)  s = Mul(h, k)  r = Round(s)  y = Cast<to=7>(r) }",
        m=EYE,
        k=1001.0,
    )
    feeds = {"x": np.arange(8, dtype=np.float32)[None]}
    result, stage = convert(source, inputs=feeds)
    assert "rounding" in reasons(stage)["s"]
    assert reference(result)(feeds)["y"].tolist() == [[1001 * n for n in range(7, -1, -1)]]


@pytest.mark.parametrize(("peak", "in_half"), [(10_000, True), (30_000, False)])
def test_ranges_need_headroom(peak, in_half):
    source = model("g (float[T,8] x) => (float[T,8] y) { y = MatMul(x, m) }", m=EYE)
    result, stage = convert(source, inputs={"x": np.full((2, 8), peak, np.float32)})
    assert ("MatMul" in ops_in_half(result)) == in_half
    assert in_half or "largest" in reasons(stage)["y"]


@pytest.mark.parametrize("gain", [1e6, 1e-7])
def test_a_weight_that_does_not_fit_is_never_clamped(gain):
    weight = noise(64, 64) * np.float32(gain)
    source = model("g (float[T,64] x) => (float[T,64] y) { y = MatMul(x, w) }", w=weight)
    result, stage = convert(source)
    assert np.array_equal(onnx.numpy_helper.to_array(result.graph.initializer[0]), weight)
    assert "does not fit" in reasons(stage)["w"]


@pytest.mark.parametrize("last", ["y = Div(h, w)", "s = Mul(h, w)  q = Abs(s)  y = Log(q)"])
def test_a_large_constant_stays_exact_where_its_least_elements_matter(last):
    envelope = np.ones((16, 64), np.float32)
    envelope[0, 0] = 1e-9
    source = model(
        f"g (float[16,64] x) => (float[16,64] y) {{ h = MatMul(x, m)  {last} }}", m=np.eye(64), w=envelope
    )
    result, _ = convert(source, inputs={"x": noise(16, 64)})
    assert "MatMul" in ops_in_half(result)
    assert loss(source, result, x=noise(16, 64, seed=1)) > 45


def cancelling(weight):
    """The middle product takes a small difference of large numbers. The others are harmless."""
    return model(
        """g (float[T,64] x) => (float[T,64] y) {
            a = MatMul(x, first)  up = Add(a, offset)  middle = MatMul(up, w)  down = Sub(middle, shift)
            y = MatMul(down, last) }""",
        first=noise(64, 64, seed=1) / 8,
        last=noise(64, 64, seed=2) / 8,
        w=weight,
        offset=200.0,
        shift=200.0 * weight.sum(axis=0),
    )


def test_the_budget_widens_only_the_harmful_region_and_keeps_its_weight_in_half():
    source = cancelling((noise(64, 64) / 8).astype(np.float16).astype(np.float32))
    result, stage = convert(source, inputs={"x": noise(16, 64)})
    assert reasons(stage)["middle"] == "the budget needs it"
    assert ops_in_half(result).count("MatMul") == 2
    assert stored(result) == {"FLOAT16"}
    assert loss(source, result, x=noise(16, 64, seed=9)) > 45


def test_only_an_explicit_budget_keeps_weights_in_float32():
    source, feeds = cancelling(noise(64, 64) / 8), {"x": noise(16, 64)}
    result, stage = convert(source, inputs=feeds)
    floor = stage["figures"]["weights_alone_snr"]
    assert stored(result) == {"FLOAT16"}
    assert floor - 3 <= loss(source, result, **feeds) < 40

    result, _ = convert(source, "min_snr=55", inputs=feeds)
    assert [t.name for t in result.graph.initializer if t.dims == [64, 64] and t.data_type == 1] == ["w"]
    assert loss(source, result, **feeds) >= 55


def test_a_length_that_rounded_weights_tip_is_reported_and_does_not_fail():
    source = model(
        """g (float[1,64] x) => (float[N] y) {
            h = MatMul(x, w)  top = ReduceMax<keepdims=0>(h)  n = Ceil(top)  t = Range(zero, n, one)
            y = Mul(t, top) }""",
        w=np.eye(64) * 3.0002,
        zero=0.0,
        one=1.0,
    )
    _, stage = convert(source, inputs={"x": np.ones((1, 64), np.float32)})
    assert stage["figures"]["tipped_samples"] == 1
    assert stage["figures"]["snr"] > 45
    assert any("tip a rounding" in note for note in stage["notes"])


@pytest.mark.parametrize("pattern", ["MatMul", "/net/head/MatMul", "net.head", "net.h*"])
def test_keep_takes_operators_nodes_and_module_paths(pattern):
    source = two_layers()
    source.graph.node[0].name, source.graph.node[2].name = "/net/body/MatMul", "/net/head/MatMul"
    result, stage = convert(source, f"keep={pattern}")
    assert reasons(stage)["/net/head/MatMul"] == "keep= names it"
    assert ops_in_half(result).count("MatMul") == (pattern != "MatMul")
    assert "b" in [tensor.name for tensor in result.graph.initializer]


@pytest.mark.parametrize(
    ("options", "message"), [("keep=Matmul", "Did you mean 'MatMul'"), ("min_snr=-3", "above 0")]
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        convert(two_layers(), options)


def test_subgraphs_functions_sequences_and_defaults():
    source = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[2,64] x, bool go, float gain) => (float[2,64] y, float[2,64] z) <float gain = {2}, int64 n = {3}> {
            h = local.Linear(x, w)
            y = If(go) <then_branch = a () => (float[2,64] p) { p = MatMul(h, w) },
                        else_branch = b () => (float[2,64] q) { q = Mul(h, gain) }>
            l = Loop(n, "", h) <body = c (int64 i, bool more, float[2,64] s) => (bool again, float[2,64] t) {
                again = Identity(more)  t = MatMul(s, w) }>
            pair = SequenceConstruct(l, h)  first = Constant<value_int = 0>()  item = SequenceAt(pair, first)
            z = MatMul(item, w) }
        <domain: "local", opset_import: ["" : 18]> Linear (u, v) => (r) { r = MatMul(u, v) }"""
    )
    source.graph.initializer.append(onnx.numpy_helper.from_array(noise(64, 64) / 8, "w"))
    result, _ = convert(source)
    assert (
        ops_in_half(result).count("MatMul")
        == 4
        == sum(n.op_type == "MatMul" for n in all_nodes(result.graph))
    )
    assert [t.name for t in result.graph.initializer if t.dims] == ["w_fp16"]
    for go in (True, False):
        feeds = {"x": noise(2, 64), "go": np.array(go), "gain": np.array(3, np.float32)}
        truth, got = session(source)(feeds), session(result)(feeds)
        assert min(snr(truth[name], got[name]) for name in truth) > 55


def test_a_model_that_cannot_run_is_converted_by_rule_alone():
    source = two_layers()
    source.graph.node[1].domain = "vendor"
    source.opset_import.add(domain="vendor", version=1)
    result = gsurg.apply(source, "fp16", verify=False)
    assert ops(result.model) == ["Cast", "Cast", "MatMul", "Cast", "Relu", "MatMul"]
    assert "not measured" in result.report["stages"][1]["notes"][0]


STEPS = [
    *(
        f"{{o}} = {name}({{a}})"
        for name in ("Relu", "Tanh", "Erf", "Softmax", "Transpose", "Softplus", "Identity")
    ),
    *(f"{{o}} = {name}({{a}}, {{b}})" for name in ("Add", "Mul", "MatMul", "Max", "Gemm", "CastLike")),
    "{o} = MatMul({a}, m)",
    "{o} = Cast<to=1>({a})",
    "{o} = Clip({a}, low)",
    "{o}c = CastLike(low, {b})  {o} = Mul({a}, {o}c)",
    "{o}c = Greater({a}, low)  {o} = Where({o}c, {a}, low)",
    "{o}s = Shape({b})  {o}c = ConstantOfShape({o}s)  {o} = Add({a}, {o}c)",
    "{o}c = Cast<to=11>({a})  {o} = Cast<to=1>({o}c)",
    "{o} = LayerNormalization({a}, ones)",
    "{o}s = SplitToSequence({a})  {o} = ConcatFromSequence<axis=0>({o}s)",
]


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=9)
)
def test_any_graph_loads_and_keeps_its_values(steps):
    values, lines = ["x", "h"], ["h = MatMul(x, m)"]
    for step, a, b in steps:
        lines.append(step.format(o=f"v{len(values)}", a=values[-1 - a % 2], b=values[-1 - b % len(values)]))
        values.append(f"v{len(values)}")
    text = f"g (float[8,8] x) => (float[8,8] {values[-1]}, float[8,8] {values[-2]}) {{ {'  '.join(lines)} }}"
    source, x = model(text, m=noise(8, 8) / 3, low=-0.5, ones=np.ones(8)), noise(8, 8, seed=1)
    assert loss(source, convert(source, inputs={"x": x})[0], x=x) > 42


def test_the_scales_of_a_packed_matrix_get_no_cast():
    """onnxruntime takes them in as it loads, and behind a Cast would multiply by zero."""
    source = model("g (float[B,256] x) => (float[B,256] y) { y = MatMul(x, w) }", w=noise(256, 256))
    packed = gsurg.apply(source, "int4").model
    figures = gsurg.apply(packed, "fp16").report["stages"][1]["figures"]
    assert figures["budget_snr"] == 45
    assert figures["snr"] >= 45

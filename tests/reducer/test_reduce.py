"""`gsurg reduce`. Each result must pass the checker, run on its inputs, and still fail."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from gsurg.reducer import run as reducer
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.shell import quoted
from support import hub
from support.old_runtime import RUNS_IRFFT
from support.onnx_tools import VOC, model, noise, ops, run
from support.random_graphs import Generator, feeds, seeds


class Predicate:
    """Stands in for a command, and so spares the start of a process for each test."""

    def __init__(self, fails):
        self.calls, self.symptom, self._fails = 0, "", fails

    def find_in(self, originals):
        return next(filter(self.shows_in, originals))

    def shows_in(self, candidate):
        self.calls += 1
        return self._fails(candidate.program.export(onnx.ModelProto()), candidate.feeds)


@pytest.fixture
def reduced(tmp_path):
    def reduce(source, fails, inputs=None, runs=True):
        if isinstance(source, onnx.ModelProto):
            onnx.save(source, tmp_path / "big.onnx")
        path = source if isinstance(source, Path) else tmp_path / "big.onnx"
        settings = SampleSettings.of({"inputs": inputs})
        report = reducer.reduce(path, tmp_path / "small.onnx", settings, Predicate(fails), lambda _: None)
        small, given = onnx.load(tmp_path / "small.onnx"), dict(np.load(tmp_path / "small.inputs.npz"))
        assert fails(small, given)
        if runs:
            onnx.checker.check_model(small, full_check=True)
            assert run(small, **given)
        return small, given, report

    return reduce


def having(*wanted):
    def all_ops(graph):
        inner = (op for node in graph.node for each in node.attribute for op in all_ops(each.g))
        return {node.op_type for node in graph.node} | set(inner)

    return lambda source, _: (
        set(wanted) <= all_ops(source.graph) | {n.op_type for f in source.functions for n in f.node}
    )


def chain(*kinds):
    steps = "".join(f"v{index + 1} = {kind}(v{index})  " for index, kind in enumerate(kinds))
    return model(f"g (float[B,8] v0) => (float[B,8] v{len(kinds)}) {{ {steps} }}")


FILLER = ["Neg", "Tanh"] * 20


def test_nodes_that_lie_far_apart_are_all_that_is_left(reduced):
    source = chain(*FILLER, "Sin", *FILLER, "Erf", *FILLER, "Cos", *FILLER)
    small, _, report = reduced(source, having("Sin", "Erf", "Cos"))
    assert ops(small) == ["Sin", "Erf", "Cos"] and report["calls"] < 45


def test_nodes_in_between_go_where_the_fault_needs_a_path(reduced):
    def feeds_into(source, _):
        reached = set()
        for node in source.graph.node:
            if node.op_type == "Sin" or reached & set(node.input):
                reached.update(node.output)
        return any(node.op_type == "Cos" and node.input[0] in reached for node in source.graph.node)

    assert ops(reduced(chain(*FILLER, "Sin", *FILLER, "Cos", *FILLER), feeds_into)[0]) == ["Sin", "Cos"]


def test_a_cut_gets_the_real_values(reduced):
    x = noise(3, 8)
    small, given, _ = reduced(
        chain("Tanh", "Neg", "Log", "Abs"),
        lambda source, feeds: (
            any(np.isnan(each).any() for each in run(source, **feeds).values())
            and not any(np.isnan(each).any() for each in feeds.values())
        ),
        {"v0": x},
    )
    assert ops(small) == ["Log"]
    np.testing.assert_allclose(given["v2"], -np.tanh(x), atol=1e-6)


@pytest.mark.parametrize(
    ("body", "shape", "weights"),
    [
        ("y = Conv<group=256, kernel_shape=[3]>(t, w, b)", "1,256,T", {"w": (256, 1, 3), "b": (256,)}),
        ("y = MatMul(t, w)", "1,T,300", {"w": (300, 500)}),
        ("all, y = LSTM<hidden_size=96>(t, w, r)", "T,1,70", {"w": (1, 384, 70), "r": (1, 384, 96)}),
    ],
    ids=["depthwise", "matrix", "gates"],
)
def test_weights_shrink(reduced, body, shape, weights):
    arrays = {name: noise(*each) for name, each in weights.items()}
    source = model(f"g (float[{shape}] x) => (float[a,b,c] y) {{ t = Tanh(x)  {body} }}", **arrays)
    small, _, _ = reduced(source, having(source.graph.node[-1].op_type))
    assert len(ops(small)) == 1 and small.ByteSize() < 1500


def test_a_size_that_the_fault_needs_stays_and_the_weight_is_not_given_away(reduced):
    source = model("g (float[B,300] x) => (float[B,200] y) { y = MatMul(x, w) }", w=noise(300, 200))
    small, _, _ = reduced(
        source, lambda each, _: [list(t.dims) for t in each.graph.initializer] == [[300, 200]]
    )
    assert len(np.unique(onnx.numpy_helper.to_array(small.graph.initializer[0]))) < 100


def test_sizes_that_were_computed_are_frozen(reduced):
    text = "g (float[B,8] x) => (float[a,b] y) { s = Shape(x)  t = Tanh(x)  r = Reshape(t, s)  y = Neg(r) }"
    small, given, _ = reduced(model(text), having("Reshape"))
    assert ops(small) == ["Reshape"] and list(given) == ["t"]


def test_branches_functions_and_sequences_are_opened(reduced):
    source = model(
        """g (float[B,8] x) => (float[B,8] y) {
            parts = SplitToSequence<axis=1>(x)  joined = ConcatFromSequence<axis=1>(parts)
            size = Size(x)  some = Greater(size, zero)
            y = If(some) <then_branch = t () => (float[B,8] u) { m = Exp(joined)  u = own.Twice(m) },
                          else_branch = e () => (float[B,8] v) { v = Neg(x) }> }
        <domain: "own", opset_import: ["": 18]> Twice (a) => (c) { b = Erf(a)  c = Add(b, b) }""",
        zero=0,
    )
    source.opset_import.add(domain="own", version=1)
    assert ops(reduced(source, having("Erf"))[0]) == ["Erf"]
    assert ops(reduced(source, having("ConcatFromSequence"))[0]) == ["SplitToSequence", "ConcatFromSequence"]


@pytest.mark.parametrize("inputs", [None, {"x": noise(2, 8)}], ids=["made up", "given"])
def test_a_model_that_onnxruntime_refuses(reduced, inputs):
    text = """g (float[B,8] x) => (float[B,8] y) {
        t = Tanh(x)  n = Neg(t)  m = custom.Mystery(n)  a = Abs(m)  y = Neg(a) }"""
    source = model(text)
    source.opset_import.add(domain="custom", version=1)
    assert ops(reduced(source, having("Mystery"), inputs, runs=False)[0]) == ["Mystery"]


@pytest.mark.parametrize("seed", seeds(8, long=[0]))
def test_any_operator_of_a_random_graph_is_found(reduced, seed):
    source = Generator(seed).build(steps=12)
    wanted = source.graph.node[len(source.graph.node) // 2].op_type.replace("Constant", ops(source)[-1])
    given = {
        name: each for name, each in feeds(2, 6, 6).items() if name in {v.name for v in source.graph.input}
    }
    assert ops(reduced(source, having(wanted), given)[0]) == [wanted]


@pytest.mark.hub
@pytest.mark.long
def test_piper_comes_down_to_the_guilty_nodes_in_under_80_calls(reduced):
    small, _, report = reduced(hub.fetch("piper"), having("Softmax", "Softplus", "ConvTranspose"))
    assert sorted(ops(small)) == ["ConvTranspose", "Softmax", "Softplus"]
    assert report["calls"] < 80 and small.ByteSize() < 10_000


def script(code):
    Path("fails.py").write_text(f"import sys\n{code}\n")
    return f"{quoted(sys.executable)} -S fails.py {{}}"


@RUNS_IRFFT
def test_the_command_gets_each_model_with_its_inputs(cli):
    check = script(
        "open(sys.argv[1].replace('.onnx', '.inputs.npz'))\n"
        "sys.exit('no DFT here' if b'\\x22\\x03DFT' in open(sys.argv[1], 'rb').read() else 0)"
    )
    outcome = cli("reduce", VOC, "--check", check, "-o", "a b/small.onnx")
    assert outcome.code == 0 and "exit 1: no DFT here" in outcome.out
    assert ops("a b/small.onnx") == ["DFT"] and run("a b/small.onnx", **np.load("a b/small.inputs.npz"))
    assert b"stack_trace" not in Path("a b/small.onnx").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (lambda: ["--check", script("")], 1, "does not fail on the whole model"),
        (lambda: ["--check", script("import nothing_here")], 2, "nothing_here"),
        (lambda: ["--check", "no-such-program {}"], 2, "does not start"),
        (lambda: ["--check", "true"], 2, "needs {}"),
        (lambda: ["--check", "true {}", "-o", "m.onnx"], 2, "would replace"),
        (list, 2, "either --check"),
    ],
)
def test_bad_input_writes_nothing(cli, arguments, code, cause):
    onnx.save(chain("Tanh", "Neg"), "m.onnx")
    outcome = cli("reduce", "m.onnx", *arguments())
    assert outcome.code == code and cause in outcome.err
    assert [path.name for path in Path().glob("m*")] == ["m.onnx"] and ops("m.onnx") == ["Tanh", "Neg"]


def test_the_given_inputs_are_not_replaced(cli):
    onnx.save(chain("Tanh", "Neg"), "m.onnx")
    np.savez("bug.inputs.npz", v0=noise(3, 8))
    given = Path("bug.inputs.npz").read_bytes()
    outcome = cli("reduce", "m.onnx", "--check", "true {}", "--inputs", "bug.inputs.npz", "-o", "bug.onnx")
    assert outcome.code == 2 and "would replace bug.inputs.npz" in outcome.err
    assert Path("bug.inputs.npz").read_bytes() == given


def test_an_input_may_have_any_name(reduced):
    source = model("g (float[4] file) => (float[4] y) { s = Sin(file)  y = Neg(s) }")
    assert list(reduced(source, having("Sin"))[1]) == ["file"]


def test_an_interrupted_search_leaves_the_smallest_so_far(reduced, tmp_path):
    def impatient(source, _):
        if len(source.graph.node) < 12:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        reduced(chain(*FILLER), impatient)
    assert len(ops(tmp_path / "small.onnx")) == 20

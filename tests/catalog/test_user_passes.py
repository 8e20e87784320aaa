"""Users' own passes, in each of their forms."""

import sys
from pathlib import Path

import onnx
import onnx_ir as ir
import pytest

import gsurg
from gsurg.testing import check_pass
from support.onnx_tools import model, noise, ops, two_layers

FORMS = {
    "graphsurgeon": """
import onnx_graphsurgeon as gs

def mine(graph: gs.Graph):
    first, second, last = graph.nodes[1:]
    last.inputs[0] = first.inputs[0]
    graph.cleanup()
""",
    "graphsurgeon with no annotation": """
def mine(graph):
    graph.nodes[3].inputs[0] = graph.nodes[1].inputs[0]
    return graph.cleanup()
""",
    "onnx-ir": """
from __future__ import annotations
import onnx_ir as ir

def mine(m: ir.Model) -> None:
    _, first, second, last = m.graph
    last.replace_input_with(0, first.inputs[0])
    m.graph.remove([first, second], safe=True)
""",
    "protobuf": """
import onnx

def mine(model: onnx.ModelProto):
    model.graph.node[3].input[0] = "h"
    del model.graph.node[1:3]
""",
    "onnxscript rule": """
from onnxscript.rewriter import pattern

mine = pattern.RewriteRule(lambda op, x: op.Relu(op.Neg(op.Neg(x))), lambda op, x: op.Relu(x))
""",
    "onnxscript rule class": """
from onnxscript.rewriter import pattern

class mine(pattern.RewriteRuleClassBase):
    def pattern(self, op, x):
        return op.Relu(op.Neg(op.Neg(x)))

    def rewrite(self, op, x):
        return op.Relu(x)
""",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gets_verification_and_lineage(form, cli):
    source = model(
        "g (float[B,64] x) => (float[B,64] y) { h = MatMul(x, w)  a = Neg(h)  b = Neg(a)  y = Relu(b) }",
        w=noise(64, 64),
    )
    source.metadata_props.add(key="sample_rate", value="16000")
    onnx.save(source, "in.onnx")
    Path("my_file.py").write_text(FORMS[form])
    report = cli("apply", "in.onnx", "--pass", "my_file.py:mine", "--json").json
    assert report["verified"] and report["stages"][1]["changes"] == 1
    result = onnx.load("in.out.onnx")
    assert ops(result) == ["MatMul", "Relu"]
    assert (result.metadata_props, result.ir_version) == (source.metadata_props, source.ir_version)


SCALE = '''
import onnx_ir as ir

def scale(model, factor: float = 1.0, weight="b"):
    """Scales a weight."""
    print("scaling")
    value = model.graph.initializers[weight]
    value.const_value = ir.tensor(value.const_value.numpy() * factor)
'''


@pytest.mark.parametrize(
    ("spec", "code", "message"),
    [
        ("scale:factor=1.01", 1, "40.0 dB"),
        ("scale:factor=1.01,min_snr=30,weight=a", 0, "scaling"),
        ("scale:fator=2", 2, "Did you mean 'factor'"),
        ("scale:factor=much", 2, "not a number"),
        ("scael", 2, "Did you mean 'scale'"),
    ],
)
def test_options_come_from_the_signature(spec, code, message, cli):
    onnx.save(two_layers(), "in.onnx")
    Path("mine.py").write_text(SCALE)
    outcome = cli("apply", "in.onnx", "--pass", f"mine.py:{spec}", "--json")
    assert outcome.code == code and message in outcome.err and outcome.json["ok"] == (code == 0)


@pytest.mark.parametrize(
    ("parameter", "text", "value"),
    [
        ("n: Optional[int] = None", "3", 3),
        ("n: 'float | None' = None", "3", 3.0),
        ("n: Sequence[str] = ()", "a,b", ["a", "b"]),
        ("n=()", "a,b", ["a", "b"]),
        ("n: Literal['a', 'b'] = 'a'", "b", "b"),
    ],
)
def test_an_option_has_the_type_of_its_annotation_or_default(parameter, text, value, cli):
    Path("mine.py").write_text(
        f"from typing import *\ndef mine(model, context, {parameter}): context.note(repr(n))"
    )
    report = gsurg.apply(two_layers(), f"mine.py:mine:n={text}", verify=False).report
    assert report["stages"][1]["notes"] == [repr(value)]


def test_a_file_that_does_not_run(cli):
    Path("mine.py").write_text("def broken(:")
    outcome = cli("apply", "in.onnx", "--pass", "mine.py:broken")
    assert outcome.code == 2 and "SyntaxError" in outcome.err


def test_a_declared_cut_is_checked_against_the_inside():
    def cut(model):
        hidden = model.graph.node(0).outputs[0]
        hidden.type, hidden.shape = model.graph.outputs[0].type, model.graph.outputs[0].shape
        model.graph.outputs[0] = hidden

    result = gsurg.apply(two_layers(), [gsurg.Pass("cut", "", {"onnx": cut}, promise="interface")])
    assert result.report["stages"][1]["numerics"]["previous"]["value"] == "h"


def test_the_entry_point(cli, tmp_path, monkeypatch):
    Path("plugin-1.0.dist-info").mkdir()
    Path("plugin-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    Path("plugin-1.0.dist-info/entry_points.txt").write_text(
        "[gsurg.passes]\nscale = gsurg_plugin:scale\nbroken = nowhere:fn\n"
    )
    Path("gsurg_plugin.py").write_text(SCALE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "gsurg_plugin", raising=False)
    onnx.save(two_layers(), "in.onnx")
    listing = cli("passes").out
    assert "Scales a weight." in listing and "'broken' does not load" in listing
    assert cli("apply", "in.onnx", "--pass", "scale:factor=2").code == 1
    assert cli("apply", "in.onnx", "--pass", "scale:factor=1").code == 0


def insert_identity(model):
    relu = next(node for node in model.graph if node.op_type == "Relu")
    identity = ir.node("Identity", relu.inputs)
    relu.prepend(identity)
    relu.replace_input_with(0, identity.outputs[0])


def write_into_a_weight(model):
    model.graph.initializers["b"].const_value.numpy()[0, 0] += 1e-6


def pin_the_output(model):
    model.graph.outputs[0].shape = ir.Shape([1, 64])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (insert_identity, "second run changes"),
        (write_into_a_weight, "read-only"),
        (pin_the_output, "no longer dynamic"),
        (lambda model: None, "changed nothing"),
    ],
)
def test_the_suite_catches(function, message):
    source = ir.from_proto(two_layers())
    source.graph.initializers["b"].const_value = ir.tensor(noise(64, 64))
    with pytest.raises(AssertionError, match=message):
        check_pass(function, source)


def test_a_pass_cannot_write_into_the_callers_weights():
    def double(model):
        model.graph.initializers["w"].const_value.numpy()[:] *= 2

    source, weight = (
        ir.from_proto(model("g (float[300] x) => (float[300] y) { y = Mul(x, w) }", w=noise(300))),
        noise(300),
    )
    source.graph.initializers["w"].const_value = ir.tensor(weight)
    with pytest.raises(gsurg.CheckError, match="read-only"):
        gsurg.apply(source, double)
    assert (weight == noise(300)).all() and weight.flags.writeable

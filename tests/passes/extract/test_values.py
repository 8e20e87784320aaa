"""`extract` by the names of values, and what follows a cut."""

import gsurg
from gsurg.testing import check_pass
from support.onnx_tools import VOC, interface, model, ops, two_layers


def test_extract_by_names():
    assert interface(check_pass("extract:outputs=r,h", two_layers()).model) == (
        {"x": ["B", 64]},
        {"r": ["B", 64], "h": ["B", 64]},
    )
    result = check_pass("extract:inputs=r", two_layers()).model
    assert interface(result) == ({"r": ["B", 64]}, {"y": ["B", 64]})
    assert ops(result) == ["MatMul"] and [tensor.name for tensor in result.graph.initializer] == ["b"]


def test_extract_keeps_the_inputs_that_it_still_needs():
    source = model(
        "g (float[N] x, float[N] z, float[N] unused) => (float[N] y) { a = Exp(x)  b = Add(a, z)  y = Add(b, unused) }"
    )
    assert list(interface(check_pass("extract:inputs=a,outputs=b", source).model)[0]) == ["a", "z"]


def test_extract_finds_a_rank_by_running():
    source = model("g (float[N,1,3] x) => (float[] y) { a = Squeeze(x)  y = Exp(a) }")
    result = gsurg.apply(source, ["extract:outputs=a"], dims={"N": (2, 9)}).model
    assert len(interface(result)[1]["a"]) == 2


def test_passes_go_on_after_a_cut(tmp_path):
    report = gsurg.apply(VOC, ["extract:scope=head", "optimize", "strip-istft"], tmp_path / "out.onnx").report
    assert report["verified"] and ops(tmp_path / "out.onnx") == ["MatMul", "Add"]


def test_a_cut_drops_the_host_steps_that_lose_their_input(tmp_path):
    assert gsurg.apply(VOC, ["strip-istft", "extract:scope=backbone"]).report["host_steps"] == []

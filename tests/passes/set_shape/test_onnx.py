"""`set-shape`."""

import json

import pytest

import gsurg
from gsurg.testing import check_pass
from support.onnx_tools import VOC, interface, model, ops


@pytest.mark.parametrize(
    ("spec", "mel", "audio"),
    [
        ("frames=50", ["batch", 80, 50], ["batch", 6400]),
        ("batch=1,frames=T", [1, 80, "T"], [1, "128*T"]),
        ("mel=[2,80,10]", [2, 80, 10], [2, 1280]),
        ("mel[0]=B", ["B", 80, "frames"], ["B", "128*frames"]),
    ],
)
def test_set_shape(spec, mel, audio):
    result = check_pass(f"set-shape:{spec}", VOC, keeps_dynamic_axes=False)
    assert interface(result.model) == ({"mel": mel}, {"audio": audio})


def test_pinned_shapes_fold_away(tmp_path):
    result = gsurg.apply(VOC, ["optimize", "set-shape:batch=1,frames=33", "optimize"], tmp_path / "out.onnx")
    assert (
        "Shape" not in ops(result.model) and result.report["stages"][-1]["numerics"]["original"]["snr"] > 100
    )
    assert json.loads((tmp_path / "out.meta.json").read_text())["inputs"][0]["shape"] == [1, 80, 33]


def test_a_size_at_which_the_model_does_not_run():
    source = model("g (float[N] x) => (float[2,M] y) { y = Reshape(x, s) }", s=[2, -1])
    with pytest.raises(gsurg.CheckError, match="set-shape failed"):
        gsurg.apply(source, ["set-shape:N=7"])

"""`set-shape:fit=true`, which pads or cuts inputs on the host."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import gsurg
from gsurg import host
from support.front_ends import Tagger
from support.onnx_tools import model, noise, snr
from support.torch_tools import eager, exported

pytestmark = pytest.mark.slow


def test_inputs_are_fitted_and_saved_as_the_graph_takes_them(cli):
    source = model("g (float[1,T] x) => (float[1,1] y) { y = ReduceMean(x, last) }", last=[1])
    onnx.save(source, "in.onnx")
    Path("real").mkdir()
    for name, samples in (("long", 9), ("short", 3)):
        np.save(f"real/{name}.npy", np.ones((1, samples), np.float32))
    assert (
        cli(
            "apply",
            "in.onnx",
            "--pass",
            "set-shape:T=5,fit=true",
            "--inputs",
            "real",
            "--save-inputs",
            "saved",
        ).code
        == 0
    )
    assert [np.load(f"saved/00{n}.npy").tolist() for n in (0, 1)] == [[[1, 1, 1, 1, 1]], [[1, 1, 1, 0, 0]]]
    assert host.load("in.out.meta.json").before({"x": np.ones((1, 2))})["x"].tolist() == [[1, 1, 0, 0, 0]]
    assert cli("apply", "in.onnx", "--save-inputs", "saved").code == 2


def test_set_shape_pins_and_fits(tmp_path):
    module = Tagger()
    program = exported(module, "mel=f32[B=1..4,10,T=4..100]")
    result = gsurg.apply(program, ["set-shape:B=batch", "set-shape:T=12,fit=true"], tmp_path / "out.pt2")
    fitted = result.steps.before({"mel": noise(3, 10, 9)})["mel"]
    assert np.array_equal(fitted, np.pad(noise(3, 10, 9), ((0, 0), (0, 0), (0, 3))))
    assert snr(eager(module, fitted), eager(result.model.module(), fitted)) > 120
    assert '"batch",' in (tmp_path / "out.pt2.meta.json").read_text()

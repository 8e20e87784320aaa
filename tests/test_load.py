"""`gsurg.load`."""

import numpy as np
import onnx
import pytest

import gsurg
from support.old_runtime import RUNS_IRFFT
from support.onnx_tools import VOC, model, noise, run, snr


@RUNS_IRFFT
def test_the_host_steps_run_around_the_graph(tmp_path):
    gsurg.apply(VOC, ["strip-istft", "rename:mel=features"], tmp_path / "m.onnx")
    loaded, mel = gsurg.load(tmp_path / "m.onnx", threads=1), noise(2, 80, 9)
    assert snr(run(VOC, mel=mel)["audio"], loaded({"mel": mel})["audio"]) > 100
    for inputs, cause in (
        ({}, "is missing"),
        ({"mel": mel[:, :7]}, "has the shape"),
        (mel, "a dict of arrays"),
    ):
        with pytest.raises(gsurg.InputError, match=cause):
            loaded(inputs)


def test_noise_is_drawn_anew_and_numbers_get_their_inputs_types(tmp_path):
    onnx.save(model("g (float[N] x) => (float[N] y) { y = RandomNormalLike(x) }"), tmp_path / "m.onnx")
    loaded = gsurg.load(tmp_path / "m.onnx")
    assert not np.array_equal(loaded({"x": [0, 0]})["y"], loaded({"x": [0, 0]})["y"])


@RUNS_IRFFT
def test_a_missing_file_and_a_stale_meta_file(tmp_path):
    with pytest.raises(gsurg.InputError, match=r"m\.onnx"):
        gsurg.load(tmp_path / "m.onnx")
    gsurg.apply(VOC, ["strip-istft"], tmp_path / "m.onnx", verify=False)
    (tmp_path / "m.onnx").write_bytes(VOC.read_bytes())
    with pytest.raises(gsurg.InputError, match="written for another model"):
        gsurg.load(tmp_path / "m.onnx")


@pytest.mark.slow
def test_a_pte(tmp_path):
    from support.torch_tools import convolution, eager

    gsurg.export(module := convolution(), "mel=f32[1,4,20]", tmp_path / "m.pte")
    assert (
        snr(eager(module, mel := noise(1, 4, 20)), gsurg.load(tmp_path / "m.pte")({"mel": mel})["output"])
        > 100
    )

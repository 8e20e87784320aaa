"""Weights are read, converted and written in bands. Here the bands are tiny, so that small models have many."""

import tracemalloc

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gsurg
from gsurg.passes._shared.quantization import shelf
from gsurg.passes._shared.quantization.grid import Scheme, plain_grid, round_to, searched_grid
from gsurg.passes._shared.quantization.matrix import Matrix
from gsurg.passes._shared.quantization.without_data import quantize_all
from gsurg.passes.fp16 import choose
from gsurg.surgery import bands
from gsurg.surgery.graph.onnx import tensors
from gsurg.surgery.runtimes import onnxruntime as runtime
from support.onnx_tools import model, noise, run, snr


@pytest.fixture(autouse=True)
def tiny_bands(monkeypatch):
    monkeypatch.setattr(bands, "BAND_ELEMENTS", 3000)
    monkeypatch.setattr(tensors, "BAND_ELEMENTS", 3000)
    monkeypatch.setattr(bands, "_SLAB_ELEMENTS", 20_000)
    monkeypatch.setattr(shelf, "_IN_MEMORY_BYTES", 2000)


def linear(folder, weight, flipped=True):
    n, k = weight.shape
    product = "t = Transpose(w) y = MatMul(x, t)" if flipped else "y = MatMul(x, w)"
    graph = model(
        f"g (float[B,{k}] x) => (float[B,{n}] y) {{ {product} }}", w=weight if flipped else weight.T
    )
    onnx.save(graph, folder / "in.onnx", save_as_external_data=True, location="in.data")
    return folder / "in.onnx"


def stored(path):
    [weight] = onnx.load(path).graph.initializer
    return onnx.numpy_helper.to_array(weight)


@pytest.mark.parametrize("shape", [(301, 257), (3, 30_011), (30_011, 3), (64, 64)])
def test_folded_and_halved_weights_are_those_of_numpy(tmp_path, shape):
    source = linear(tmp_path, weight := noise(*shape))
    gsurg.apply(source, "fold", tmp_path / "a.onnx", verify=False)
    np.testing.assert_array_equal(stored(tmp_path / "a.onnx"), weight.T)
    gsurg.apply(source, ["fold", "fp16"], tmp_path / "b.onnx", verify=False)
    np.testing.assert_array_equal(stored(tmp_path / "b.onnx"), weight.T.astype(np.float16))


@settings(max_examples=40)
@given(
    st.tuples(st.integers(1, 150), st.integers(1, 400)),
    st.builds(Scheme, st.sampled_from([4, 8]), st.sampled_from([16, 32, 256]), st.booleans(), st.booleans()),
    st.booleans(),
    st.sampled_from([plain_grid, searched_grid]),
)
@pytest.mark.slow
def test_bands_quantize_as_the_whole_matrix_does(shape, scheme, transposed, find_grid):
    weights = noise(*shape) + np.float32(0.3)
    matrix = Matrix(
        "w", shape, lambda: np.ascontiguousarray(weights.T if transposed else weights), transposed, 4
    )
    [(_, found)] = quantize_all([matrix], scheme, find_grid, shelf.Shelf())
    np.testing.assert_allclose(found.restore(), round_to(weights, find_grid(weights, scheme)).restore(), 1e-5)


@pytest.mark.parametrize("passes", [["int4"], ["fold", "int4"]])
@pytest.mark.parametrize("flipped", [True, False])
def test_shelved_weights_outlive_the_run(tmp_path, passes, flipped):
    source, x = linear(tmp_path, weight := noise(130, 200), flipped), noise(5, 200, seed=1)
    assert snr(x @ weight.T, run(ir.to_proto(gsurg.apply(source, passes).model), x=x)["y"]) > 20


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_one_bad_element_in_the_last_band_is_seen(tmp_path, value):
    weight = noise(300, 256)
    weight[-1, -1] = value
    report = gsurg.apply(linear(tmp_path, weight), "int4", verify=False).report
    assert "infinite or NaN" in report["stages"][1]["declined"][0]["reason"]


@pytest.mark.parametrize(
    "passes", [["optimize"], ["optimize", "fp16"], ["int4"], ["optimize", "int4:method=rtn"]]
)
@pytest.mark.slow
def test_unverified_runs_neither_hold_a_weight_nor_run_a_large_model(tmp_path, monkeypatch, passes):
    monkeypatch.setattr(choose, "_MOST_BYTES_RUN_UNASKED", 1e6)
    monkeypatch.setattr(bands, "_SLAB_ELEMENTS", 1 << 16)
    monkeypatch.setattr(runtime.OnnxSession, "__init__", lambda *_, **__: pytest.fail("it ran the model"))
    source = linear(tmp_path, weight := noise(1024, 1024))
    gsurg.apply(source, passes, verify=False)  # for its imports
    tracemalloc.start()
    try:
        report = gsurg.apply(source, passes, tmp_path / "out.onnx", verify=False).report
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < weight.nbytes / 2
    assert ("by rule alone" in str(report["stages"])) == ("fp16" in passes)

"""`int4` on the export of a real architecture."""

import onnx
import pytest

import gsurg
from support.onnx_tools import run, snr
from support.raw_qwen import qwen, tokens

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("passes", [["int4:embeddings"], ["fp16", "optimize", "int4:embeddings"]])
def test_a_raw_language_model_in_4_bits_with_its_tied_table(tmp_path_factory, passes, tmp_path):
    path, truth = qwen(tmp_path_factory.getbasetemp())
    report = gsurg.apply(path, passes, tmp_path / "out.onnx", [tokens(seed) for seed in range(9)]).report
    figures = next(stage["figures"] for stage in report["stages"] if stage["name"] == "int4")
    assert (figures["matrices"], figures["calibrated_matrices"]) == (15, 14)
    assert figures["logits"]["logits"]["kl"] < 0.01
    stored = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert sum(each.dims[:1] == [300] and each.data_type == onnx.TensorProto.UINT8 for each in stored) == 1
    assert snr(truth(tokens(99)), run(tmp_path / "out.onnx", **tokens(99))["logits"]) > 14

"""`--target openvino`, which always runs the file there."""

import onnx
import pytest

import gsurg
from support import voices
from support.onnx_tools import VOC, model, noise, ops

pytestmark = pytest.mark.slow


def run_of(result):
    [run] = result.report["stages"][-1]["figures"]["target"]["runs"]
    assert run["runtime"].startswith("OpenVINO")
    return run


def lookup():
    text = "g (int64[1,T] ids) => (float[1,T,64] y) { e = Gather(table, ids)  y = Tanh(e) }"
    return model(text, table=noise(256, 64))


def test_the_vocoder():
    assert run_of(gsurg.apply(VOC, "lower-istft", target="openvino"))["snr"] > 90


def test_an_int8_file():
    result = gsurg.apply(
        voices.detector(), "int8:min_snr=20", inputs=voices.signals(40, 64), target="openvino"
    )
    assert "QuantizeLinear" in ops(result.model) and run_of(result)["snr"] > 30


def test_an_int4_table_is_stored_as_openvino_reads_it(cli):
    onnx.save(gsurg.apply(lookup(), "int4:embeddings=true").model, "flattened.onnx")
    outcome = cli("check", "flattened.onnx", "--target", "openvino", "--json")
    assert outcome.code == 1 and [each["kind"] for each in outcome.json["findings"]][:1] == ["run"]
    result = gsurg.apply(lookup(), "int4:embeddings=true", target="openvino")
    assert "GatherBlockQuantized" in ops(result.model) and run_of(result)["snr"] > 60


def test_a_missing_kernel_is_traced_to_its_node():
    source = model("g (float[T,3,3] x) => (float[T] y) { n = Neg(x)  [volume] d = Det(n)  y = Abs(d) }")
    with pytest.raises(gsurg.CheckError, match=r"(?s)OpenVINO .* does not load it.*Det node 'volume'"):
        gsurg.apply(source, target="openvino")


def test_without_the_checks_it_is_only_looked_up(cli):
    outcome = cli("apply", VOC, "--target", "openvino", "--no-verify", "-o", "a.onnx")
    assert outcome.code == 0 and "only looked up" in " ".join(outcome.out.split())

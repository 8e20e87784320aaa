"""What gsurg does on an onnxruntime that is too old for a model or an option."""

import numpy as np
import onnx
import onnxruntime
import pytest

import gsurg
from gsurg.surgery.runtimes import providers
from gsurg.surgery.runtimes.probing.onnx_irfft import spell_out
from support.onnx_tools import VOC, model, noise, run


@pytest.fixture
def oldest(monkeypatch):
    monkeypatch.setattr(providers, "version", lambda: "1.23.2")


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize(("bins", "size"), [(9, None), (9, 16), (11, 20), (11, 21), (5, 16), (9, 8)])
def test_the_inverse_real_dft_from_complex_ones_equals_numpys(opset, bins, size):
    attributes, axis = (", axis=2", "") if opset == 17 else ("", ", axis")
    source = model(
        f"""g (float[2,3,K,2] x) => (float[2,3,N,1] y) {{
            y = DFT<inverse=1, onesided=1{attributes}>(x, {"size" if size else '""'}{axis}) }}""",
        opset,
        size=size or 0,
        axis=-2,
    )
    spell_out(source.graph, opset)
    assert "onesided" not in onnx.printer.to_text(source)
    x = noise(2, 3, bins, 2)
    expected = np.fft.irfft(x[..., 0] + 1j * x[..., 1], size)
    np.testing.assert_allclose(run(source, x=x)["y"][..., 0], expected, atol=1e-5)


def test_the_main_job_runs_and_what_keeps_the_inverse_real_dft_says_so(oldest, cli):
    stripped = cli("apply", VOC, "--pass", "strip-istft", "-o", "stripped.onnx", "--json").json
    assert stripped["verified"] and "needs onnxruntime" not in str(stripped)
    need = "inverse real DFT needs onnxruntime 1.27, and this is 1.23.2"
    assert need in cli("apply", VOC, "--pass", "fold", "-o", "folded.onnx").out
    checked = cli("check", VOC, "--target", "cpu")
    assert checked.code == 1 and need in checked.out and "--pass lower-istft" in checked.out
    with pytest.raises(gsurg.InputError, match=need):
        gsurg.load(VOC)


def test_an_option_that_needs_more_names_the_release(oldest, monkeypatch):
    table = model("g (int64[T] i) => (float[T,72] y) { y = Gather(table, i) }", table=noise(50, 72))
    with pytest.raises(gsurg.InputError, match=r"needs onnxruntime 1\.27.*leave symmetric=false out"):
        gsurg.apply(table, "int4:embeddings=true,symmetric=false")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(gsurg.InputError, match=r"--provider cuda needs onnxruntime 1\.24"):
        gsurg.apply(table, provider="cuda")

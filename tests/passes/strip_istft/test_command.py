"""The main job, from the command line."""

import json
import shutil

import numpy as np
import onnx
import pytest

import gsurg
from gsurg import host
from support import hub
from support.onnx_tools import VOC, model, noise, ops, run, session, snr, two_layers


@pytest.mark.slow
def test_the_example(cli, tmp_path):
    shutil.copy(VOC, tmp_path)
    outcome = cli("apply", "voc.onnx", "--pass", "strip-istft")
    assert outcome.code == 0 and "Verified" in outcome.out

    meta = json.loads((tmp_path / "voc.out.meta.json").read_text())
    expected = {
        "version": 1,
        "n_fft": 512,
        "hop_length": 128,
        "padding": "same",
        "spec_bins": 514,
        "frames_per_latent": 1,
    }
    assert expected.items() <= meta.items()
    assert meta["outputs"] == [{"name": "spec", "shape": ["batch", "frames", 514], "type": "float32"}]
    [step] = meta["host"]["after"]
    assert step["activations"] == {"magnitude": ["min", ["exp", "a"], 100], "phase": "b"}
    np.testing.assert_allclose(step["window"], np.hanning(513)[:-1], atol=1e-6)

    steps = host.load("voc.out.meta.json")
    for batch, frames in ((1, 1), (3, 10), (1, 375)):
        mel = 4 * noise(batch, 80, frames)
        audio = steps.after(run("voc.out.onnx", mel=mel))["audio"]
        assert audio.dtype == np.float32
        assert snr(run(VOC, mel=mel)["audio"], audio) > 100


@pytest.mark.slow
def test_one_pinned_length_does_not_hide_the_others(cli):
    np.savez("one.npz", mel=noise(1, 80, 3))
    for flags in (["--dim", "frames=3"], ["--inputs", "one.npz"], ["--no-verify"]):
        assert cli("apply", VOC, "--pass", "strip-istft", "-o", "out.onnx", *flags).code == 0
        mel = noise(2, 80, 50)
        audio = host.load("out.meta.json").after(run("out.onnx", mel=mel))["audio"]
        assert snr(run(VOC, mel=mel)["audio"], audio) > 100


def test_other_outputs_stay_in_their_places():
    proto = onnx.load(VOC)
    proto.graph.node.append(onnx.helper.make_node("Neg", ["mel"], ["spec"]))
    proto.graph.output.append(onnx.helper.make_tensor_value_info("spec", 1, ["batch", 80, "frames"]))
    result = gsurg.apply(proto, ["strip-istft"])
    mel = noise(1, 80, 9)
    outputs = result.steps.after(run(result.model, mel=mel))
    assert list(outputs) == ["audio", "spec"]
    assert (outputs["spec"] == -mel).all()


def test_a_head_inside_a_function():
    basis = np.concatenate([np.fft.irfft(np.eye(9) * unit) for unit in (1, 1j)])[:, None] * np.hamming(16)
    source = model(
        "g (float[1,4,T] x) => (float[1,1,L] y) { p = Conv(x, w)  y = local.Head(p, k) }\n"
        '<domain: "local", opset_import: ["" : 18]> Head (p, k) => (y) '
        "{ t = Tanh(p)  y = ConvTranspose<strides=[4]>(t, k) }",
        w=noise(18, 4, 1),
        k=basis,
    )
    source.opset_import.add(domain="local", version=1)
    result = gsurg.apply(source, ["strip-istft"])
    x = noise(1, 4, 30)
    assert ops(result.model) == ["Conv"]
    assert snr(run(source, x=x)["y"], result.steps.after(run(result.model, x=x))["y"]) > 100


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (two_layers(), "Closest was the MatMul node"),
        (model("g (float[4] x) => (float[4] y) { y = Relu(x) }"), "No inverse DFT"),
        (
            model("g (float[1,T,16,2] x) => (float[1,T,16,2] y) { y = DFT<inverse=1, axis=2>(x) }"),
            "Closest was the DFT node",
        ),
    ],
)
def test_no_head_exits_1_and_says_what_came_closest(source, reason, cli, tmp_path):
    onnx.save(source, "in.onnx")
    outcome = cli("apply", "in.onnx", "--pass", "strip-istft")
    assert outcome.code == 1 and reason in outcome.err
    assert not (tmp_path / "in.out.onnx").exists()


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.long
def test_kokoro(tmp_path):
    source = hub.fetch("kokoro")
    gsurg.apply(source, ["strip-istft"], tmp_path / "out.onnx")
    steps, old, new = host.load(tmp_path / "out.meta.json"), session(source), session(tmp_path / "out.onnx")
    for tokens in (4, 9, 16):
        feeds = {
            "input_ids": np.arange(40, 40 + tokens)[None],
            "style": 0.1 * noise(1, 256),
            "speed": np.ones(1, np.float32),
        }
        expected, got = old(feeds)["waveform"], steps.after(new(feeds))["waveform"]
        for part in (slice(None), slice(20), slice(-20, None)):
            assert snr(expected[:, part], got[:, part]) > 100


@pytest.mark.hub
@pytest.mark.slow
def test_piper_has_no_head():
    with pytest.raises(gsurg.CheckError, match="Closest was the Conv node '/dec/conv_post/Conv'"):
        gsurg.apply(hub.fetch("piper"), ["strip-istft"], verify=False)

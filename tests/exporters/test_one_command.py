"""`export` goes from source to a deployable file, and takes another way where one fails."""

from pathlib import Path

import pytest
import torch
from torch import nn

import gsurg
from support import idioms, onnx_tools
from support.torch_tools import Lambda, noise, runner, snr, stage

pytestmark = pytest.mark.slow


def test_passes_and_a_target_leave_no_pt2_behind(cli):
    arguments = "--input", "x=f32[1,4,T=32..400]", "--pass", "rename:x=mel", "--target", "cpu", "-o", "m.onnx"
    report = cli("export", f"{idioms.__file__}:Crop", *arguments, "--json").json
    assert {"to-onnx", "rename", "optimize"} <= {each["name"] for each in report["stages"]}
    assert report["verified"] and report["against_eager"] and not report["not_reached"]
    assert not list(Path().rglob("*.pt2"))
    x = noise(1, 4, 77)
    assert snr(idioms.Crop()(x), onnx_tools.session(Path("m.onnx"))({"mel": x.numpy()})["output"]) > 100


def test_a_complex_literal_reaches_onnx(tmp_path):
    module = Lambda(lambda _, x: torch.fft.irfft(x * 1j))
    gsurg.export(module, "x=f32[5]", tmp_path / "m.onnx")
    assert snr(module(x := noise(5)), runner(tmp_path / "m.onnx")(x)[0]) > 100


def test_the_legacy_exporter_serves_where_no_other_does(tmp_path):
    module = Lambda(lambda m, x: m.scripted(x) + 1, scripted=torch.jit.script(nn.Tanh()))
    result = gsurg.export(module, "x=f32[T=4..40]", tmp_path / "m.onnx")
    assert stage(result, "input")["notes"][0].startswith("captured by the legacy ONNX exporter")
    assert snr(module(x := noise(33)), runner(tmp_path / "m.onnx")(x)[0]) > 100


def test_the_legacy_exporter_follows_a_failed_conversion_and_assumes_nothing_of_its_own(
    tmp_path, monkeypatch
):
    export = torch.onnx.export

    def without_dynamo(*args, dynamo=True, **options):
        if dynamo:
            raise torch.onnx.OnnxExporterError("no translation")
        return export(*args, dynamo=False, **options)

    monkeypatch.setattr(torch.onnx, "export", without_dynamo)
    module = Lambda(lambda m, x: x * m.gain, gain=noise(1))
    result = gsurg.export(module, "x=f32[T=4..40]", tmp_path / "m.onnx")
    assert stage(result, "input")["notes"] == [
        "captured by the legacy ONNX exporter, since non-strict torch.export fails in to-onnx"
    ]
    assert snr(module(x := noise(33)), runner(tmp_path / "m.onnx")(x)[0]) > 100


def normalised_bands(module, x):
    power = torch.stft(x, 64, 16, window=module.window, return_complex=True).abs() ** 2
    bands = (module.filters @ power + 2**-24).log()
    return (bands - bands.mean(2, keepdim=True)) / (bands.std(2, keepdim=True) + 1e-5)


@pytest.mark.parametrize("file", ["m.onnx", "m.pte"])
def test_per_band_normalisation_is_not_judged_by_silence(file, tmp_path):
    module = Lambda(normalised_bands, filters=noise(8, 33).abs(), window=torch.hann_window(64))
    report = gsurg.export(module, "x=f32[1,T=400..16000]", tmp_path / file).report
    assert report["verified"] and not report["amplifies_rounding"]
    assert snr(module(x := noise(1, 3001)), runner(tmp_path / file)(x)[0]) > 90


@pytest.mark.parametrize(
    "hide",
    [
        lambda x, padding: x.masked_fill(padding, 0),
        lambda x, padding: x.masked_fill(padding, -torch.inf).softmax(1),
    ],
    ids=["to zeros", "to NaN"],
)
def test_a_mask_that_marks_padding_does_not_hide_the_model(hide):
    raw = gsurg.export(
        Lambda(lambda _, x, mask: hide(x.tanh(), mask)), ["x=f32[B,T]", "mask=bool[B,T]"]
    ).model

    def wrong(program):
        [node] = program.graph.find_nodes(op="call_function", target=torch.ops.aten.tanh.default)
        node.target = torch.ops.aten.sin.default

    with pytest.raises(gsurg.CheckError, match="the output 'output' differs on noise"):
        gsurg.apply(raw, [wrong])

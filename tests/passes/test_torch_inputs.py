"""The passes that give a torch program other inputs."""

import numpy as np
import pytest
import torch
from torch import nn

import gsurg
from support.onnx_tools import noise, run, snr


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv1d(10, 3, 3, padding=1)

    def forward(self, mel):
        return self.conv(mel).reshape(mel.shape[0], 3 * mel.shape[2])


class WithFrontEnd(nn.Module):
    def __init__(self):
        super().__init__()
        self.tagger = Tagger()
        self.window, self.filters = nn.Buffer(torch.hann_window(48)), nn.Buffer(torch.rand(33, 10))

    def forward(self, x):
        power = torch.stft(x, 64, 20, 48, self.window, return_complex=True).abs() ** 2
        decibels = 10 * (power.transpose(1, 2) @ self.filters).transpose(1, 2).clamp(min=1e-6).log10()
        return self.tagger(decibels.maximum(decibels.amax((1, 2), True) - 60))


def call(module, x):
    return module(torch.from_numpy(x)).detach().numpy()


def exported(module, spec):
    return gsurg.export(module.eval(), spec).model


@pytest.mark.parametrize("at", ["spectrum", "log-mel"])
def test_strip_stft(at, tmp_path):
    module, x = WithFrontEnd(), noise(2, 777)
    result = gsurg.apply(
        exported(module, "x=f32[B=1..4,T=200..2000]"), [f"strip-stft:at={at}"], tmp_path / "out.pt2"
    )
    assert "aten.stft" not in str(result.model.graph) and ("log10" in str(result.model.graph)) == (
        at == "spectrum"
    )
    assert snr(call(module, x), call(result.model.module(), result.steps.before({"x": x})["features"])) > 100


@pytest.mark.parametrize("frames", ["T=4..100", "21"])
def test_add_mel_equals_the_onnx_pass_and_reaches_executorch(frames, tmp_path):
    program, x = exported(Tagger(), f"mel=f32[1,10,{frames}]"), noise(1, 640)
    spec = "add-mel:sample_rate=8000,n_fft=64,log=db,top_db=60"
    on_onnx = gsurg.apply(program, ["to-onnx", spec]).model
    assert snr(run(on_onnx, audio=x).popitem()[1], call(gsurg.apply(program, [spec]).model.module(), x)) > 100
    assert gsurg.apply(program, [spec], tmp_path / "out.pte").report["verified"]


def test_set_shape_pins_and_fits(tmp_path):
    module = Tagger()
    program = exported(module, "mel=f32[B=1..4,10,T=4..100]")
    result = gsurg.apply(program, ["set-shape:B=batch", "set-shape:T=12,fit=true"], tmp_path / "out.pt2")
    fitted = result.steps.before({"mel": noise(3, 10, 9)})["mel"]
    assert np.array_equal(fitted, np.pad(noise(3, 10, 9), ((0, 0), (0, 0), (0, 3))))
    assert snr(call(module, fitted), call(result.model.module(), fitted)) > 120
    assert '"batch",' in (tmp_path / "out.pt2.meta.json").read_text()


def test_a_batch_of_one_or_two_stays_dynamic(tmp_path):
    module = Tagger()
    result = gsurg.apply(exported(module, "mel=f32[B=1..2,10,12]"), [], tmp_path / "out.pte")
    assert {label.split(", ")[1].split()[0] for label in result.report["samples"]} == {"B=1", "B=2"}

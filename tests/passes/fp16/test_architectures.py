"""`fp16` on exports of real architectures, and on models from the hub."""

import numpy as np
import pytest
import torch
from torch import nn

import gsurg
from gsurg.testing import check_pass
from support import hub
from support.half import PRODUCTS, nodes_in_half, reference
from support.onnx_tools import as_proto, noise, run, snr
from support.raw_qwen import qwen, tokens

pytestmark = pytest.mark.slow


def share_in_half(model):
    model = as_proto(model)
    counts = [
        sum(node.op_type in PRODUCTS for node in nodes) for nodes in (nodes_in_half(model), model.graph.node)
    ]
    return counts[0] / counts[1]


def eager(module, x):
    return module(torch.from_numpy(x)).detach().numpy()


class LogMel(nn.Module):
    """A front end and one learned layer. The transform is torch's own, or a convolution with its basis."""

    def __init__(self, by_convolution):
        super().__init__()
        torch.manual_seed(0)
        self.by_convolution, self.window = by_convolution, torch.hann_window(256)
        angles = 2 * torch.pi * torch.outer(torch.arange(129.0), torch.arange(256.0)) / 256
        self.basis = (torch.cat([angles.cos(), -angles.sin()]) * self.window)[:, None]
        self.bands = (1 - (torch.arange(129.0) - 4 * torch.arange(1, 33.0)[:, None]).abs() / 4).clamp(min=0)
        self.layer = nn.Conv1d(32, 32, 3)

    def forward(self, wave):
        if self.by_convolution:
            real, imaginary = nn.functional.conv1d(wave[:, None], self.basis, stride=64).chunk(2, 1)
        else:
            spectrum = torch.stft(wave, 256, 64, window=self.window, center=False, return_complex=False)
            real, imaginary = spectrum.unbind(-1)
        return self.layer(10 * (self.bands @ (real**2 + imaginary**2)).clamp(min=1e-10).log10())


@pytest.mark.parametrize("by_convolution", [False, True])
def test_a_mel_front_end_is_right_on_silence_though_it_saw_only_noise(by_convolution, tmp_path):
    module = LogMel(by_convolution)
    torch.onnx.export(module, (torch.zeros(1, 2048),), tmp_path / "mel.onnx", input_names=["x"], dynamo=False)
    result = check_pass("fp16", tmp_path / "mel.onnx", inputs={"x": noise(1, 2048)})
    assert [node.name for node in nodes_in_half(result.model) if node.op_type in PRODUCTS] == ["/layer/Conv"]
    tone = np.sin(np.arange(2048, dtype=np.float32) / 3)[None]
    for wave in (
        0 * tone,
        noise(1, 2048) * np.float32(1e-5),
        tone / 100 + noise(1, 2048) / 1e6,
        30_000 * noise(1, 2048),
    ):
        (got,) = reference(result.model, fast=True)({"x": wave}).values()
        assert snr(eager(module, wave), got) > 55


@pytest.mark.parametrize("part", ["encoder", "decoder"])
def test_oobleck_on_sound_and_on_silence(part, tmp_path):
    from diffusers import AutoencoderOobleck

    torch.manual_seed(0)
    sizes = {"encoder_hidden_size": 16, "decoder_channels": 16, "decoder_input_channels": 8}
    vae = AutoencoderOobleck(downsampling_ratios=[2, 4], channel_multiples=[1, 2], **sizes)
    module, x = getattr(vae, part).eval(), noise(1, 2, 512) / 3 if part == "encoder" else noise(1, 8, 64)
    torch.onnx.export(module, (torch.from_numpy(x),), tmp_path / "in.onnx", input_names=["x"], dynamo=False)
    gsurg.apply(tmp_path / "in.onnx", "fp16", tmp_path / "out.onnx")
    assert share_in_half(tmp_path / "out.onnx") == 1
    for each in (x, 0 * x):
        (got,) = reference(tmp_path / "out.onnx", fast=True)({"x": each}).values()
        assert snr(eager(module, each), got) > 45


def test_a_raw_language_model_in_half_far_into_its_context(tmp_path_factory):
    path, truth = qwen(tmp_path_factory.getbasetemp())
    result, late = check_pass("fp16", path), tokens(1, start=30_000)
    assert share_in_half(result.model) == 1
    assert snr(truth(late), reference(result.model)(late)["logits"]) > 50


@pytest.mark.hub
def test_minilm(tmp_path):
    source, output = hub.fetch("minilm"), tmp_path / "out.onnx"
    gsurg.apply(source, "fp16", output)
    assert output.stat().st_size < 0.6 * source.stat().st_size
    assert share_in_half(output) >= 0.8
    ids = np.array([[101, 1996, 3345, 3727, 2012, 3157, 102, 0]])
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    assert snr(run(source, **feeds)["last_hidden_state"], reference(output)(feeds)["last_hidden_state"]) > 40

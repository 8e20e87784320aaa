"""A transform of a whole clip must not cost the square of its length."""

import numpy as np
import pytest
import torch

import gsurg
from support import onnx_tools
from support.torch_tools import Lambda, noise, ops, program_of, snr, stage

CLIP = noise(1, 480_000)


def test_torch_declines_a_whole_clip():
    program = program_of(Lambda(lambda _, x: torch.fft.rfft(x).abs()), CLIP)
    [declined] = stage(gsurg.apply(program, "lower-stft", verify=False), "lower-stft")["declined"]
    assert "n_fft 480000" in declined["reason"]


def test_torch_lowers_the_start_of_a_clip():
    program = program_of(Lambda(lambda _, x: torch.fft.rfft(x, 8, norm="ortho").abs()), CLIP)
    lowered = gsurg.apply(program, "lower-stft", verify=False).model
    assert "fft_rfft" not in ops(lowered)
    assert snr(np.abs(np.fft.rfft(CLIP.numpy(), 8, norm="ortho")), lowered.module()(CLIP)) > 100


def test_onnx_lowers_the_start_of_a_clip():
    source = onnx_tools.model("g (float[1,480000,1] x) => (float[1,8,2] y) { y = DFT(x, n) }", n=np.int64(8))
    lowered = gsurg.apply(source, "lower-stft", verify=False).model
    [found] = onnx_tools.session(lowered)({"x": CLIP.numpy()[..., None]}).values()
    assert "DFT" not in onnx_tools.ops(lowered)
    assert snr(torch.fft.fft(CLIP, 8), found) > 100


def test_strip_stft_declines_audio_whose_time_is_not_last():
    source = onnx_tools.model(
        "g (float[B,S,1] x) => (float[B,?,33,2] y) { s = STFT(x, hop, window)  y = Tanh(s) }",
        hop=np.int64(16),
        window=np.hanning(64),
    )
    with pytest.raises(gsurg.CheckError, match="time as its last axis"):
        gsurg.apply(source, ["strip-stft"])

"""`strip-stft` on front ends as people write them, against eager torch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import gsurg
from support import cases
from support.onnx_tools import model, noise, ops, run, snr
from support.torch_tools import Lambda

pytestmark = pytest.mark.slow
SIZE, HOP, BANDS = 64, 20, 10
WINDOW = torch.hamming_window(SIZE)
ANGLES = 2 * torch.pi * torch.outer(torch.arange(SIZE // 2 + 1.0), torch.arange(SIZE)).double() / SIZE
COS, SIN = ANGLES.cos().float(), ANGLES.sin().float()
FILTERS, GAINS = torch.from_numpy(abs(noise(BANDS, SIZE // 2 + 1))), torch.from_numpy(noise(BANDS, 1))


def two_convolutions(x):
    return sum(
        functional.conv1d(x[:, None], (each * WINDOW)[:, None], stride=HOP) ** 2 for each in (SIN, COS)
    )


def frames_of(x):
    return x[:, torch.arange(0, x.shape[1] - SIZE + 1, HOP)[:, None] + torch.arange(SIZE)]


def products(frames):
    return sum(((frames * WINDOW) @ each.T) ** 2 for each in (COS, SIN)).transpose(1, 2)


def as_kaldi(x):
    frames = frames_of(32768 * x)
    frames = frames - frames.mean(2, keepdim=True)
    return products(frames - 0.97 * torch.cat([frames[..., :1], frames[..., :-1]], 2))


def by_convolution(x):
    return functional.conv1d(functional.pad(x[:, None], (1, 0), "reflect"), torch.tensor([[[-0.95, 1]]]))[
        :, 0
    ]


def log_mel(power):
    return (FILTERS @ power + 1e-6).log()


def by_deviation(x):
    x = x - x.mean(2, keepdim=True)
    return x / (x.square().mean(2, keepdim=True) + 1e-3).sqrt()


def within_lengths(x, lengths):
    x = log_mel(two_convolutions(x))
    counts = ((lengths - SIZE) // HOP + 1)[:, None, None]
    counted = torch.arange(x.shape[2]) < counts
    x = (x - (x * counted).sum(2, keepdim=True) / counts) * counted
    return x / ((x.square().sum(2, keepdim=True) / (counts - 1)).sqrt() + 1e-5)


FRONT_ENDS = {
    "two convolutions": lambda x: log_mel(two_convolutions(x)),
    "products": lambda x: log_mel(products(frames_of(functional.pad(x, (32, 32))))),
    "a divided power": lambda x: log_mel(two_convolutions(x) / SIZE),
    "pre-emphasis": lambda x: log_mel(
        two_convolutions(torch.cat([x[:, :1], x[:, 1:] - 0.97 * x[:, :-1]], 1))
    ),
    "pre-emphasis that drops a sample": lambda x: log_mel(two_convolutions(x[:, 1:] - 0.9 * x[:, :-1])),
    "pre-emphasis by a convolution": lambda x: log_mel(two_convolutions(by_convolution(x))),
    "DC removal": lambda x: log_mel(two_convolutions(x - x.mean(1, keepdim=True))),
    "both in each frame": lambda x: log_mel(as_kaldi(x)),
    "a scale and an offset": lambda x: log_mel(two_convolutions(x)) / 10 + 2,
    "those for each band": lambda x: (log_mel(two_convolutions(x)) - GAINS) * GAINS.exp(),
    "each band's deviation": lambda x: by_deviation(log_mel(two_convolutions(x))) * 0.5,
    "that within lengths": within_lengths,
}


def with_head(front_end):
    torch.manual_seed(0)
    return Lambda(lambda m, *inputs: m.head(front_end(*inputs)), head=nn.Conv1d(BANDS, 3, 3))


def stripped(front_end, path, **options):
    specs = ["x=f32[B=1..4,T=200..4000]", "lengths=i64[B]"][: front_end.__code__.co_argcount]
    return gsurg.export(with_head(front_end), specs, path, passes="strip-stft", **options)


def assert_equal_to_eager(front_end, path):
    inputs = {"x": noise(3, 1001) / 8 + np.float32(0.1), "lengths": np.array([1001, 704, 703])}
    inputs = dict(list(inputs.items())[: front_end.__code__.co_argcount])
    expected = with_head(front_end)(*map(torch.from_numpy, inputs.values())).detach()
    assert snr(expected.numpy(), gsurg.load(path)(inputs)["output"]) > 85


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_all_of_it_moves_to_the_host(name, tmp_path):
    result = stripped(FRONT_ENDS[name], tmp_path / "m.onnx", exporter="legacy")
    assert ops(result.model) == ["Conv"]
    assert_equal_to_eager(FRONT_ENDS[name], tmp_path / "m.onnx")


def by_fft(x):
    frames = x.unfold(1, SIZE, HOP)
    spectrum = torch.fft.rfft((frames - frames.mean(2, keepdim=True)) * WINDOW, SIZE)
    return by_deviation(log_mel(spectrum.abs().square().transpose(1, 2)))


@pytest.mark.parametrize(
    "front_end", [by_fft, FRONT_ENDS["pre-emphasis that drops a sample"]], ids=["FFT", "drop"]
)
def test_a_torch_program(front_end, tmp_path):
    result = stripped(front_end, tmp_path / "m.pt2")
    assert result.report["stages"][1]["nodes"] == 1
    assert_equal_to_eager(front_end, tmp_path / "m.pt2")


@pytest.mark.parametrize(
    ("front_end", "cause"),
    [
        (lambda x: log_mel(two_convolutions(x.tanh())), "Conv node.*more happens to the audio before it"),
        (lambda x: log_mel(products(frames_of(x).abs())), "MatMul node.*no frames of the waveform"),
        (lambda x: log_mel(two_convolutions(x)) + x.mean(), "also goes past it"),
    ],
    ids=["a distortion", "rectified frames", "a second use"],
)
def test_the_reason_for_declining_is_true(front_end, cause, tmp_path):
    with pytest.raises(gsurg.CheckError, match=cause):
        stripped(front_end, tmp_path / "m.onnx", exporter="legacy")


def test_a_front_end_inside_a_branch_says_how_to_reach_it():
    with pytest.raises(gsurg.CheckError, match=r"inside a branch.*set-input:sr=VALUE"):
        gsurg.apply(cases.load("rate-branches").model, ["strip-stft"])


@pytest.mark.parametrize("preset", ["kaldi", "nemo"])
def test_what_add_mel_puts_on_comes_off_again(preset):
    source = model("g (float[B,23,T] mel) => (float[B,2,T] y) { y = Conv(mel, w) }", w=noise(2, 23, 1))
    whole, audio = gsurg.apply(source, [f"add-mel:preset={preset}"]).model, noise(2, 4000) / 8
    result = gsurg.apply(whole, ["strip-stft"])
    assert "Log" not in ops(result.model)
    assert (
        snr(run(whole, audio=audio)["y"], run(result.model, **result.steps.before({"audio": audio}))["y"])
        > 70
    )

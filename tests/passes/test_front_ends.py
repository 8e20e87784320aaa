"""lower-stft, strip-stft, add-mel, strip-norm, and inputs that are padded or cut."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
import torch
from torch import nn
from torch.nn import functional
from transformers import WhisperFeatureExtractor, audio_utils

import gsurg
from gsurg import host
from gsurg.testing import check_pass
from support import hub, torch_heads
from support.onnx_tools import model, noise, ops, run, snr


def clips(samples):
    """Noise, a quiet tone and silence."""
    return np.stack(
        [0.3 * noise(samples), 0.01 * np.sin(0.3 * np.arange(samples)), np.zeros(samples)]
    ).astype(np.float32)


class Mel(nn.Module):
    def __init__(self, n_fft=64, power=2, phase=False, **stft):
        super().__init__()
        torch.manual_seed(0)
        self.window, self.filters = (
            nn.Buffer(torch.hann_window(stft.get("win_length", n_fft))),
            nn.Buffer(torch.rand(n_fft // 2 + 1, 10)),
        )
        self.head, self.stft, self.power, self.phase = (
            nn.Conv1d(10, 3, 3, padding=1),
            {"n_fft": n_fft, "hop_length": 20} | stft,
            power,
            phase,
        )
        self.eval()

    def forward(self, x):
        parts = torch.stft(x, window=self.window, return_complex=False, **self.stft)
        power = parts.square().sum(-1) if self.power == 2 else (parts.square().sum(-1) + 1e-9).sqrt()
        power = power * torch.atan2(parts[..., 1], parts[..., 0] + 9).cos() if self.phase else power
        decibels = 10 * (power.transpose(1, 2) @ self.filters).transpose(1, 2).clamp(min=1e-6).log10()
        return self.head(torch.maximum(decibels, decibels.max() - 60))


def eager(module, x):
    return module(torch.from_numpy(x)).detach().numpy()


VARIANTS = [
    ("raw", {"power": 1}),
    ("optimized", {}),
    ("legacy", {"win_length": 40}),
    ("legacy", {"center": False, "n_fft": 50}),
]


@pytest.mark.parametrize(("style", "settings"), VARIANTS)
def test_lower_stft_and_strip_stft(style, settings, tmp_path):
    module, x = Mel(**settings), clips(777)
    source = torch_heads.export(module, torch.randn(2, 500), tmp_path / "in.onnx", style)
    lowered = check_pass("lower-stft", source).model
    assert "STFT" not in ops(lowered) and snr(eager(module, x), run(lowered, x=x).popitem()[1]) > 90

    for original in (source, lowered):
        result = check_pass("strip-stft", original)
        assert ops(result.model) == ["Conv"] and "over the batch" in result.report["stages"][1]["notes"][-1]
        assert snr(eager(module, x), run(result.model, **result.steps.before({"x": x})).popitem()[1]) > 90


@pytest.mark.parametrize(("at", "first"), [("spectrum", "MatMul"), ("mel", "Log")])
def test_strip_stft_can_stop_early(at, first, tmp_path):
    source = torch_heads.export(Mel(), torch.randn(2, 500), tmp_path / "in.onnx", "legacy")
    left = ops(check_pass(f"strip-stft:at={at}", source).model)
    assert next(op for op in left if op in ("STFT", "MatMul", "Log")) == first


def test_a_learned_filter_bank_is_no_front_end():
    source = model(
        "g (float[1,1,T] x) => (float[] y) { c = Conv<strides=[4]>(x, w)  y = Abs(c) }", w=noise(18, 1, 16)
    )
    with pytest.raises(gsurg.CheckError, match="Closest was the Conv"):
        gsurg.apply(source, ["strip-stft"])


@pytest.mark.parametrize(
    ("settings", "reason"), [({"n_fft": 2048}, "slower"), ({"phase": True}, "arctangent")]
)
def test_lower_stft_declines_unless_forced(settings, reason, tmp_path):
    module, example = Mel(**settings), torch.randn(2, 3000)
    for source in (
        torch_heads.export(module, example, tmp_path / "in.onnx", "legacy"),
        torch.export.export(module, (example,)),
    ):
        assert reason in gsurg.apply(source, ["lower-stft"]).report["stages"][1]["declined"][0]["reason"]
        assert not gsurg.apply(source, ["lower-stft:force"]).report["stages"][1]["declined"]


@pytest.mark.parametrize(
    ("parts", "node"),
    [
        (1, "DFT<onesided=1>(x)"),
        (2, "DFT(x, n)"),
        (2, "DFT<inverse=1>(x, n, one)"),
        (2, "DFT<inverse=1, onesided=1>(x, n)"),
        (1, "DFT(x, one3, one)"),
    ],
)
def test_each_kind_of_dft(parts, node):
    weights = {
        name: size
        for name, size in {"n": 12, "one": 1, "one3": 3}.items()
        if f" {name}," in node or f" {name})" in node
    }
    source = model(f"g (float[B,5,7,{parts}] x) => (float[] y) {{ y = {node} }}", opset=20, **weights)
    assert "MatMul" in ops(check_pass("lower-stft", source).model)


class Spectra(nn.Module):
    def forward(self, x):
        spectrum = torch.stft(
            x, 32, 8, 20, torch.hamming_window(20), normalized=True, return_complex=True
        ).abs()
        return torch.fft.rfft(spectrum, dim=1, norm="ortho").real


def test_lower_stft_on_a_torch_program_reaches_executorch(tmp_path):
    program = torch.export.export(Spectra(), (torch.randn(2, 200),))
    assert gsurg.apply(program, ["lower-stft"], tmp_path / "out.pte").report["verified"]
    result, x = gsurg.apply(program, ["lower-stft"]).model, noise(2, 200)
    assert "aten.stft" not in str(result.graph) and snr(eager(Spectra(), x), eager(result.module(), x)) > 100


def features_model(shape):
    return model(f"g (float[{shape}] features) => (float[{shape}] y) {{ y = Neg(features) }}")


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ("log=none", {}),
        (
            "n_fft=512,win_length=400,hop_length=160,power=1,log=log,floor=1e-5",
            {"fft_length": 512, "hop_length": 160, "power": 1.0, "log_mel": "log", "mel_floor": 1e-5},
        ),
        (
            "mel_scale=slaney,norm=slaney,f_min=50,f_max=7000,center=false,log=db,top_db=60",
            {"center": False, "log_mel": "dB", "db_range": 60},
        ),
    ],
)
def test_add_mel_against_transformers(options, reference):
    result = check_pass(f"add-mel:sample_rate=16000,{options}", features_model("B,20,T")).model
    n_fft, slaney = reference.get("fft_length", 400), "slaney" in options
    bank = (50, 7000, 16000, "slaney", "slaney") if slaney else (0, 8000, 16000)
    window = audio_utils.window_function(400, frame_length=n_fft)
    settings = {"hop_length": 200, "power": 2.0, "mel_floor": 1e-10 * ("log_mel" in reference)} | reference
    x = clips(4000)[:2]
    filters = audio_utils.mel_filter_bank(n_fft // 2 + 1, 20, *bank)
    expected = [audio_utils.spectrogram(clip, window, n_fft, mel_filters=filters, **settings) for clip in x]
    assert snr(-np.stack(expected), run(result, audio=x)["y"]) > 80


@pytest.mark.parametrize("shape", ["B,T,20", "B,1,20,T", "1,20,50"])
def test_add_mel_finds_the_layout(shape):
    result = check_pass("add-mel:sample_rate=8000,n_fft=128,log=db", features_model(shape)).model
    sizes = [{"B": 1, "T": 11}.get(dim) or int(dim) for dim in shape.split(",")]
    assert list(run(result, audio=noise(1, 640))["y"].shape) == sizes


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("n_fft=64", "sample_rate="),
        ("sample_rate=8000,n_mels=21", "no axis of 21"),
        ("sample_rate=8000,top_db=80", "log=db"),
    ],
)
def test_add_mel_never_guesses(options, cause):
    with pytest.raises(gsurg.InputError, match=cause):
        gsurg.apply(features_model("B,20,T"), [f"add-mel:{options}"])


@pytest.mark.hub
def test_whisper_with_its_front_end_put_on_and_taken_off(cli):
    from transformers import WhisperModel

    hub.download("openai/whisper-tiny", "model.safetensors")
    encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
    torch_heads.export(encoder, torch.zeros(1, 80, 3000), "encoder.onnx", "legacy", dynamic=False)
    time = np.arange(40000) / 16000
    voice = (
        sum(np.sin(2 * np.pi * k * (110 * time + 8 * time**2)) / k for k in range(1, 20))
        * np.sin(5 * time) ** 2
    )
    audio = (0.2 * voice + 0.003 * noise(len(time))).astype(np.float32)
    soundfile.write("voice.wav", audio, 16000, subtype="FLOAT")
    features = WhisperFeatureExtractor()(audio, sampling_rate=16000, return_tensors="np").input_features
    expected = encoder(torch.from_numpy(features)).last_hidden_state.detach().numpy()

    assert (
        cli(
            "apply",
            "encoder.onnx",
            "--pass",
            "add-mel:preset=whisper",
            "--inputs",
            "voice.wav",
            "-o",
            "on.onnx",
        ).code
        == 0
    )
    assert snr(expected, run("on.onnx", audio=audio[None]).popitem()[1]) > 75
    assert (
        cli("apply", "on.onnx", "--pass", "strip-stft", "--inputs", "voice.wav", "-o", "off.onnx").code == 0
    )
    assert ops("off.onnx") == ops("encoder.onnx")
    assert snr(features, host.load("off.meta.json").before({"audio": audio[None]})["features"]) > 90


class Normalized(nn.Module):
    def __init__(self, normalize):
        super().__init__()
        torch.manual_seed(0)
        self.normalize, self.conv = normalize, nn.Conv1d(1, 3, 5)

    def forward(self, x):
        return self.conv(self.normalize(x).reshape(x.shape[0], 1, -1))


NORMS = {
    "variance": (
        lambda x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True, unbiased=False) + 1e-7).sqrt(),
        1e-7,
    ),
    "deviation": (lambda x: (x - x.mean()) / (x.std() + 1e-5), 1e-5),
    "rms": (lambda x: x[:, None] * (x[:, None].square().mean(-1, keepdim=True) + 3e-6).rsqrt(), 3e-6),
    "instance norm": (lambda x: functional.instance_norm(x[:, None], eps=1e-4), 1e-4),
}


@pytest.mark.parametrize("style", ["legacy", "raw", "program"])
@pytest.mark.parametrize("name", NORMS)
def test_strip_norm(name, style, tmp_path):
    module, example, x = (
        Normalized(NORMS[name][0]).eval(),
        torch.randn(3, 300),
        clips(300) + np.float32(0.001) * noise(3, 300),
    )
    source = (
        torch.export.export(module, (example,))
        if style == "program"
        else torch_heads.export(module, example, tmp_path / "in.onnx", style)
    )
    gsurg.apply(source, ["strip-norm"], tmp_path / "out.onnx")
    [step] = json.loads((tmp_path / "out.meta.json").read_text())["host"]["before"]
    got = run(tmp_path / "out.onnx", **host.load(tmp_path / "out.meta.json").before({"x": x})).popitem()[1]
    assert step["epsilon"] == NORMS[name][1] and snr(eager(module, x), got) > 100
    assert not {"Div", "Sqrt", "ReduceMean", "InstanceNormalization"} & set(ops(tmp_path / "out.onnx"))


@pytest.mark.parametrize(
    "normalize",
    [lambda x: x / 32768, lambda x: x + NORMS["variance"][0](x), torch.tanh],
    ids=["a scale", "a residual", "tanh"],
)
def test_strip_norm_near_misses(normalize, tmp_path):
    source = torch_heads.export(
        Normalized(normalize).eval(), torch.randn(2, 300), tmp_path / "in.onnx", "legacy"
    )
    with pytest.raises(gsurg.CheckError, match="no input is divided"):
        gsurg.apply(source, ["strip-norm"])


def test_inputs_are_fitted_and_saved_as_the_graph_takes_them(cli):
    source = model("g (float[1,T] x) => (float[1,1] y) { y = ReduceMean(x, last) }", last=[1])
    onnx.save(source, "in.onnx")
    Path("real").mkdir()
    for name, samples in (("long", 9), ("short", 3)):
        np.save(f"real/{name}.npy", np.ones((1, samples), np.float32))
    assert (
        cli(
            "apply",
            "in.onnx",
            "--pass",
            "set-shape:T=5,fit=true",
            "--inputs",
            "real",
            "--save-inputs",
            "saved",
        ).code
        == 0
    )
    assert [np.load(f"saved/00{n}.npy").tolist() for n in (0, 1)] == [[[1, 1, 1, 1, 1]], [[1, 1, 1, 0, 0]]]
    assert host.load("in.out.meta.json").before({"x": np.ones((1, 2))})["x"].tolist() == [[1, 1, 0, 0, 0]]
    assert cli("apply", "in.onnx", "--save-inputs", "saved").code == 2

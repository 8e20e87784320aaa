"""`add-mel`, against transformers' feature extractors."""

import numpy as np
import pytest
import soundfile
import torch
from transformers import WhisperFeatureExtractor, audio_utils

import gsurg
from gsurg import host
from gsurg.testing import check_pass
from support import hub, torch_heads
from support.front_ends import Tagger, clips
from support.onnx_tools import model, noise, ops, run, snr
from support.torch_tools import eager, exported

pytestmark = pytest.mark.slow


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


@pytest.mark.parametrize("option", ["center=false", "n_fft=401"])
def test_a_changed_whisper_preset_still_gives_the_fixed_frames(option):
    result = gsurg.apply(features_model("1,20,50"), f"add-mel:preset=whisper,{option}", verify=False).model
    assert run(result, audio=noise(1, 9000))["y"].shape == (1, 20, 50)


def test_too_few_fixed_frames_to_reflect():
    with pytest.raises(gsurg.InputError, match="center=false"):
        gsurg.apply(features_model("1,20,2"), "add-mel:sample_rate=16000,n_mels=20,hop_length=160")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("n_fft=64", "sample_rate="),
        ("sample_rate=8000,n_mels=21", "no axis of 21"),
        ("sample_rate=8000,top_db=80", "log=db"),
        ("sample_rate=8000,log=db,top_db=-80", "negative"),
        ("sample_rate=0", "sample_rate and n_mels must be positive"),
    ],
)
def test_add_mel_never_guesses(options, cause):
    with pytest.raises(gsurg.InputError, match=cause):
        gsurg.apply(features_model("B,20,T"), [f"add-mel:{options}"])


@pytest.mark.hub
@pytest.mark.long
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


@pytest.mark.long
@pytest.mark.parametrize("frames", ["T=4..100", "21"])
def test_add_mel_equals_the_onnx_pass_and_reaches_executorch(frames, tmp_path):
    program, x = exported(Tagger(), f"mel=f32[1,10,{frames}]"), noise(1, 640)
    spec = "add-mel:sample_rate=8000,n_fft=64,log=db,top_db=60"
    on_onnx = gsurg.apply(program, ["to-onnx", spec]).model
    assert (
        snr(run(on_onnx, audio=x).popitem()[1], eager(gsurg.apply(program, [spec]).model.module(), x)) > 100
    )
    assert gsurg.apply(program, [spec], tmp_path / "out.pte").report["verified"]


FURTHER = "sample_rate=16000,log=log,remove_dc=true,preemphasis=0.9,normalize=deviation,scale=0.5,offset=3"


def with_further_steps(clip):
    clip = clip.astype(np.float64) - clip.mean()
    clip, window = np.append(clip[0], clip[1:] - 0.9 * clip[:-1]), audio_utils.window_function(400)
    filters = audio_utils.mel_filter_bank(201, 10, 0, 8000, 16000)
    mel = audio_utils.spectrogram(clip, window, 400, 200, power=2.0, mel_filters=filters, log_mel="log")
    return (mel - mel.mean(1, keepdims=True)) / (mel.std(1, ddof=1, keepdims=True) + 1e-5) * 0.5 + 3


def test_the_further_steps_on_both_levels():
    x, tagger = noise(2, 4000) / 8 + np.float32(0.2), Tagger()
    expected = np.stack([with_further_steps(clip) for clip in x]).astype(np.float32)
    result = gsurg.apply(features_model("B,10,T"), [f"add-mel:{FURTHER}"]).model
    assert snr(-expected, run(result, audio=x)["y"]) > 90
    program = gsurg.apply(exported(tagger, "mel=f32[B=1..4,10,T=4..100]"), [f"add-mel:{FURTHER}"]).model
    assert snr(eager(tagger, expected), eager(program.module(), x)) > 90

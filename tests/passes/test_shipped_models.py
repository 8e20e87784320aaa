"""Front ends and a detector as their makers ship them, against those files in onnxruntime."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import gsurg
from support import wheels
from support.onnx_tools import model, ops, run, session, snr

pytestmark = [pytest.mark.hub, pytest.mark.slow]
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def speech():
    audio, rate = soundfile.read(EXAMPLES / "feature_extractor/speech.wav", dtype="float32")
    return soxr.resample(audio[:, 0], rate, 16000)


def probabilities(step, audio, **fixed):
    state, found = np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(audio) - 576, 512):
        probability, state = step(
            {"input": audio[None, start : start + 576], "state": state, **fixed}
        ).values()
        found.append(probability.item())
    return np.array(found)


def test_the_voice_detector_example_equals_silero_over_a_minute(cli, speech):
    shutil.copytree(EXAMPLES / "voice_detector", "voice_detector", ignore=shutil.ignore_patterns("dist"))
    shutil.copytree(
        EXAMPLES / "feature_extractor", "feature_extractor", ignore=shutil.ignore_patterns("dist")
    )
    original = shutil.copy(wheels.fetch("silero_vad"), "voice_detector")
    assert cli("run", "voice_detector", "--no-cache").code == 0

    gains = np.random.default_rng(0).uniform(0.05, 1, 12)
    minute = np.concatenate([np.pad(speech * np.float32(gain), (0, 14000)) for gain in gains])
    expected = probabilities(session(original), minute, sr=np.array(16000))
    assert len(minute) > 60 * 16000 and 0.3 < np.mean(expected > 0.5) < 0.9
    for file in ("vad.onnx", "vad.features.onnx"):
        path = Path("voice_detector/dist", file)
        assert "If" not in ops(path) and path.stat().st_size < 1.3e6
        assert snr(expected, probabilities(gsurg.load(path), minute)) > 90


def test_silero_in_eight_bits_decides_as_before(speech, tmp_path):
    original, output = wheels.fetch("silero_vad"), tmp_path / "vad.onnx"
    soundfile.write(wav := tmp_path / "a.wav", speech, 16000, "FLOAT")
    gsurg.apply(
        original, ["set-input:sr=16000", "int8"], output, inputs=wav, sample_rate=16000, window="576,512"
    )
    other = np.concatenate([np.pad(speech[::step] * np.float32(0.3), (0, 9000)) for step in (1, -1, 1)])
    expected = probabilities(session(original), other, sr=np.array(16000))
    flipped = (expected > 0.5) != (probabilities(session(output), other) > 0.5)
    assert output.stat().st_size < 650_000 and 0.2 < np.mean(expected > 0.5) < 0.9 and flipped.mean() <= 0.005


@pytest.mark.parametrize(("name", "most_nodes"), [("melspectrogram", 1), ("nemo80", 2), ("wespeaker", 4)])
def test_strip_stft_takes_the_whole_front_end(name, most_nodes, speech, tmp_path):
    source, batch = wheels.fetch(name), np.stack([speech, speech[::-1]])
    result = gsurg.apply(source, ["strip-stft"], tmp_path / "m.onnx")
    assert result.report["verified"] and len(ops(result.model)) <= most_nodes
    inputs = {"waveforms": batch, "waveforms_lens": np.array([len(speech), 30001])}
    inputs = {"input": batch * 32768} if name == "melspectrogram" else inputs
    found = gsurg.load(tmp_path / "m.onnx")(inputs)
    assert all(snr(expected, found[key]) > 80 for key, expected in run(source, **inputs).items())


@pytest.mark.parametrize(
    ("name", "passes", "window"), [("silero_vad", ["set-input:sr=16000"], "576,512"), ("nemo80", [], None)]
)
def test_a_recording_reaches_a_model_that_is_already_stripped(name, passes, window, speech, tmp_path):
    soundfile.write(wav := tmp_path / "a.wav", speech, 16000, "FLOAT")
    audio = {"inputs": wav, "sample_rate": 16000, "window": window}
    gsurg.apply(
        wheels.fetch(name), [*passes, "strip-stft"], tmp_path / "m.onnx", save_inputs=tmp_path / "a", **audio
    )
    gsurg.apply(tmp_path / "m.onnx", ["optimize"], tmp_path / "n.onnx", save_inputs=tmp_path / "b", **audio)
    at_once, later = (sorted((tmp_path / each).glob("*/*.npy")) for each in "ab")
    assert at_once and all(snr(np.load(a), np.load(b)) > 60 for a, b in zip(at_once, later, strict=True))


def features(preset, shape, audio):
    identity = model(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}")
    return run(gsurg.apply(identity, [f"add-mel:preset={preset}"]).model, audio=audio[None])["y"]


@pytest.mark.parametrize("bands", [23, 80])
def test_the_kaldi_preset(bands, speech):
    import kaldi_native_fbank as kaldi

    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, bands
    bank = kaldi.OnlineFbank(options)
    bank.accept_waveform(16000, (speech * 32768).tolist())
    bank.input_finished()
    expected = np.stack([bank.get_frame(index) for index in range(bank.num_frames_ready)])
    assert snr(expected[None], features("kaldi", f"B,T,{bands}", speech)) > 70


def test_the_nemo_preset(speech):
    expected = run(wheels.fetch("nemo80"), waveforms=speech[None], waveforms_lens=np.array([len(speech)]))
    assert snr(expected["features"], features("nemo", "B,80,T", speech)) > 50

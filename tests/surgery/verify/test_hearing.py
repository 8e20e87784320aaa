"""The listener's figures, and the passes and commands that report them and hold a model to them."""

from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
import soundfile
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

import gsurg
from gsurg.inspect.workbench import Workbench
from gsurg.surgery.errors import CheckError
from gsurg.surgery.verify.hearing import Hearing
from support.onnx_tools import VOC, model, noise, run
from support.voices import detector, sentences, signals, speaker

SPEECH = soundfile.read(VOC.parent / "feature_extractor/speech.wav", dtype="float32")[0][:, 0]


def heard(original, result):
    return Hearing([{"y": original}]).compare([({"y": original}, {"y": result})])


def test_the_mel_gap_equals_that_of_another_library():
    noisy, filters = SPEECH + noise(len(SPEECH)) / 300, mel_filter_bank(513, 80, 0, 11025, 22050)
    first, second = (
        spectrogram(
            wave, window_function(1024), 1024, 256, power=2, center=False, mel_filters=filters, log_mel="dB"
        )
        for wave in (SPEECH, noisy)
    )
    expected = np.abs(np.maximum(first, first.max() - 60) - np.maximum(second, first.max() - 60)).mean()
    assert expected > 0.5 and heard(SPEECH[None], noisy[None]).mel_gap == pytest.approx(expected, rel=0.01)


def test_a_phase_is_not_heard_but_a_gain_is():
    assert heard(SPEECH, -SPEECH).mel_gap == 0
    wave = noise(9000) / 10
    assert heard(wave, wave * 2**0.5).mel_gap == pytest.approx(3.01, abs=0.01)
    assert heard(wave, wave * np.nan).mel_gap > 50


def test_hiss_shows_in_the_pauses():
    padded = np.pad(SPEECH, 20_000)
    hiss = noise(len(padded)) / 100
    assert heard(padded, padded + hiss).pause_noise > 10
    assert heard(padded, padded + hiss * (np.abs(padded) > 0.1)).pause_noise < 0.1


@pytest.mark.parametrize(
    ("original", "result", "flipped"),
    [
        ([[0.1], [0.49], [0.51], [0.9]], [[0.3], [0.51], [0.52], [0.6]], 0.25),
        ([[0.4, 0.3, 0.3], [0.1, 0.2, 0.7]], [[0.3, 0.4, 0.3], [0.3, 0.3, 0.4]], 0.5),
        (np.log([[0.4, 0.6], [0.2, 0.8]]), np.log([[0.6, 0.4], [0.3, 0.7]]), 0.5),
        ([[0.1], [1.2]], [[0.6], [0.2]], None),
        ([[-0.1, -0.2]], [[-0.2, -0.1]], None),
    ],
)
def test_flipped_decisions(original, result, flipped):
    assert heard(np.float32(original), np.float32(result)).flipped == flipped


def with_weight(source, name, change):
    tensor = next(each for each in source.graph.initializer if each.name == name)
    tensor.CopyFrom(onnx.numpy_helper.from_array(change(onnx.numpy_helper.to_array(tensor)), name))
    return source


def durations(source):
    source.graph.output.append(onnx.ValueInfoProto(name="durations"))
    return np.concatenate([run(source, **feeds)["durations"].ravel() for feeds in sentences()])


@pytest.fixture
def voices(cli):
    onnx.save(speaker(), "a.onnx")
    onnx.save(with_weight(speaker(), "predictor", lambda w: w * np.float32(1.02)), "slower.onnx")
    onnx.save(with_weight(speaker(), "last", lambda w: -w), "inverted.onnx")
    onnx.save(with_weight(speaker(), "last", lambda w: w / 2), "quiet.onnx")
    Path("in").mkdir()
    for number, feeds in enumerate(sentences()):
        np.savez(f"in/{number}.npz", **feeds)
    return lambda other, *flags: cli("diff", "a.onnx", other, "--inputs", "in", "--json", *flags)


def test_diff_counts_moved_durations_and_listens_with_the_originals(voices):
    moved = np.mean(durations(speaker()) != durations(onnx.load("slower.onnx")))
    outcome = voices("slower.onnx")
    assert outcome.code == 1 and outcome.json["heard"] == {"mel_gap": 0, "moved": moved} and moved > 0.03
    assert voices("slower.onnx", "--max-mel-gap", 0.1, "--max-moved", moved + 0.01).code == 0
    assert voices("slower.onnx", "--max-mel-gap", 0.1, "--max-moved", moved - 0.01).code == 1


def test_diff_judges_audio_by_ear_only_when_asked(voices):
    assert voices("inverted.onnx", "--max-mel-gap", 0.1).code == 0
    assert voices("inverted.onnx", "--max-moved", 0.1).code == 1
    assert voices("quiet.onnx", "--max-mel-gap", 1).code == 1
    assert "needs an output that holds" in voices("inverted.onnx", "--max-flipped", 0.1).json["notes"][-1]


@pytest.mark.parametrize(
    ("limit", "code"), [("max_mel_gap = 1", 0), ("max_mel_gap = 0.001", 1), ("max_flipped = 0.1", 1)]
)
def test_a_recipe_expects(cli, voices, limit, code):
    job = 'model = "a.onnx"\npasses = ["int8"]\ninputs = "in"\noutput = "out.onnx"'
    Path("gsurg.toml").write_text(f"[jobs.voice]\n{job}\n[jobs.voice.expect]\n{limit}\n")
    outcome = cli("run", "--no-cache")
    assert outcome.code == code and Path("out.onnx").exists() == (code == 0)
    assert code == 0 or limit.split()[0] in outcome.out + outcome.err


@pytest.mark.parametrize(
    ("spelling", "limit"), [("fp16:", 0.002), ("int4:convolutions=true,", 0.3), ("int8:", 0.1)]
)
def test_each_lossy_pass_meets_a_mel_gap_that_it_would_miss(spelling, limit):
    def gap(options):
        report = gsurg.apply(speaker(), options.rstrip(":,"), inputs=sentences()).report
        return report["stages"][1]["numerics"]["heard"]["mel_gap"]

    assert gap(f"{spelling}max_mel_gap={limit}") <= limit < gap(spelling)


def test_diff_does_not_agree_by_ear_if_a_recording_fails(cli):
    """The state counts the windows, and the second model looks that count up in a table that ends too soon."""
    text = """g (float[1,512] x, float[1,1] state) => (float[1,1] p, float[1,1] stateN) {
        stateN = Add(state, one)  index = Cast<to=7>(state)  gain = Gather(table, index)
        level = ReduceMean(x, axes)  z = Mul(level, gain)  p = Sigmoid(z) }"""
    for name, rows in (("a.onnx", 100), ("b.onnx", 20)):
        onnx.save(model(text, one=1.0, table=np.ones(rows), axes=[1]), name)
    soundfile.write("a.wav", SPEECH[: 512 * 40], 16000)
    with mock.patch.object(Workbench, "_cases_of", early_cases):
        outcome = cli(
            "diff",
            "a.onnx",
            "b.onnx",
            *["--inputs", "a.wav", "--sample-rate", "16000", "--window", "512"],
            "--max-flipped",
            0.1,
            "--json",
        )
    assert outcome.code == 1 and "cannot be played" in outcome.json["notes"][-1]


def early_cases(bench, side, cases=Workbench._cases_of):
    """Leave the later windows to the recording alone."""
    return [case for case in cases(bench, side) if case.sample.feeds["state"].max() < 20]


def test_int4_meets_a_limit_on_flips():
    inputs = signals(2000, 64, count=3)

    def flipped(spelling):
        result = gsurg.apply(detector(), spelling, inputs=inputs)
        sides = [
            [run(each, **feeds)["speech"] > 0.5 for feeds in inputs] for each in (detector(), result.model)
        ]
        assert result.report["stages"][1]["numerics"]["heard"]["flipped"] == np.not_equal(*sides).mean()
        return np.not_equal(*sides).mean()

    assert flipped("int4:max_flipped=0.01") <= 0.01 < flipped("int4")


def test_the_check_does_not_take_a_pass_at_its_word(monkeypatch):
    """The waveform's SNR is no guard here, since moved durations have made its budget worthless."""
    from gsurg.passes.int8 import onnx as int8

    def muffling(form, context, request):
        result = real(form, context, request)
        context.budget(-100)
        last = next(node for node in reversed(result.model.graph) if node.op_type == "Tanh")
        last.op_type = "Softsign"
        return result.succeeded_by(result.model)

    real = int8.quantize
    monkeypatch.setattr(int8, "quantize", muffling)
    with pytest.raises(CheckError, match=r"mel gap .* over max_mel_gap"):
        gsurg.apply(speaker(), "int8", inputs=sentences())

"""Audio files for models with state, lengths, masks and settings."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

import gsurg
from support.onnx_tools import model, noise, snr

AUDIO = noise(4000) / 8
LEAKY = """g (float[B,T] wave, float[B,1] state, int64 sr) => (float[B,1] level, float[B,1] stateN) {
    mean = ReduceL1(wave, one)  kept = Mul(state, decay)  stateN = Add(kept, mean)  level = Neg(stateN) }"""
WINDOWS = "--inputs", "a.wav", "--sample-rate", 16000, "--window", "50,40"


def leaky(decay=0.999):
    return model(LEAKY, one=[1], decay=decay)


@pytest.fixture
def fed(cli):
    """Gives what a model is fed, as `--save-inputs` writes it."""
    soundfile.write("a.wav", AUDIO, 16000, "FLOAT")

    def invoke(source, *flags):
        onnx.save(model(f"g {source}") if isinstance(source, str) else source, "m.onnx")
        outcome = cli(
            "apply", "m.onnx", "--inputs", "a.wav", "--sample-rate", 16000, "--save-inputs", "fed", *flags
        )
        if outcome.code:
            return outcome.err
        return [
            {file.stem: np.load(file) for file in each.iterdir()} if each.is_dir() else np.load(each)
            for each in sorted(Path("fed").iterdir())
        ]

    return invoke


def test_each_window_gets_the_state_that_the_one_before_left(fed):
    steps, state, padded = fed(leaky(), "--window", "50,40"), 0, np.pad(AUDIO, (0, 10))
    assert len(steps) == 100
    for number, feeds in enumerate(steps):
        window = padded[40 * number :][:50]
        assert np.array_equal(feeds["wave"], [window]) and feeds["sr"] == 16000
        assert feeds["state"] == pytest.approx(state, rel=1e-5)
        state = 0.999 * state + abs(window).sum()


def test_a_fixed_length_with_state_needs_no_window(fed):
    steps = fed("(float[1,500] x, float[2] h) => (float[1,500] y, float[2] hn) { y = Neg(x)  hn = Exp(h) }")
    assert np.array_equal(np.concatenate([each["x"][0] for each in steps]), AUDIO) and steps[1]["h"][0] == 1


def test_keys_and_values_start_empty_and_grow(fed):
    source = model(
        """g (float[1,T] audio, float[1,P] past_key) => (float[1,1] y, float[1,?] present_key) {
        new = ReduceMean(audio, one)  present_key = Concat<axis=1>(past_key, new)  y = ReduceSum(present_key, one) }""",
        one=[1],
    )
    assert [each["past_key"].shape[1] for each in fed(source, "--window", 1000)] == [0, 1, 2, 3]


ODD = "(float[1,T] x, float[2] a, float[2] b) => (float[2] p, float[2] q) { p = Exp(b)  q = Add(a, p) }"


def test_state_that_names_do_not_show(fed):
    assert "--state OUTPUT=" in fed(ODD, "--window", 2000)
    steps = fed(ODD, "--window", 2000, "--state", "p=b", "--state", "q=a")
    assert [steps[1][name].tolist() for name in "ab"] == [[1, 1], [1, 1]]


def test_lengths_masks_settings_and_a_scale(fed):
    source = """(float[B,T] waveforms, int64[B] waveforms_lens, int64[B,T] attention_mask, float[B] wav_lens,
        float[3] scales) => (float[B,T] y, int64[B] features_lens) {
        y = Neg(waveforms)  features_lens = Identity(waveforms_lens) }"""
    assert "also takes 'scales' (float32[3]). Give that with --set scales=VALUE" in fed(source)
    [feeds] = fed(source, "--set", "scales=[0.5,1,2]", "--audio-scale", 32768)
    assert np.array_equal(feeds.pop("waveforms"), [AUDIO * 32768])
    assert np.array_equal(feeds.pop("attention_mask"), np.ones((1, 4000)))
    lists = {name: each.tolist() for name, each in feeds.items()}
    assert lists == {"waveforms_lens": [4000], "wav_lens": [1], "scales": [0.5, 1, 2]}


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        (ODD, ["--window", "40,50"], "would skip audio"),
        (ODD, ["--window", "half"], "expected SIZE or SIZE,HOP"),
        (ODD, ["--audio-scale", "0"], "above 0"),
        (ODD, ["--set", "a"], "expected NAME=VALUE"),
        (ODD, ["--set", "c=1"], "no input 'c'"),
        (ODD, ["--state", "a=p"], "write the output first, as in p=a"),
        (ODD, ["--state", "p=x"], "the output is float32[2], but the input takes float32[1,T]"),
        ("(float[1,512] x) => (float[1,512] y) { y = Neg(x) }", ["--window", 400], "takes 512 samples"),
        ("(float[T] near, float[T] far) => (float[T] y) { y = Sub(near, far) }", [], "'near' or 'far'"),
    ],
)
def test_bad_flags(source, flags, cause, fed):
    assert cause in fed(source, *flags)


def test_a_set_input_has_its_value_in_made_up_samples_too():
    def halved(source):
        """Right only where the gain is 2."""
        [node] = source.graph
        node.replace_input_with(1, node.inputs[0])
        node.op_type = "Add"

    source = model("g (float[N] x, float[1] gain) => (float[N] y) { y = Mul(x, gain) }")
    assert gsurg.apply(source, [halved], set={"gain": 2}).report["verified"]
    with pytest.raises(gsurg.CheckError):
        gsurg.apply(source, [halved])


def slower_decay(source, context):
    import onnx_ir as ir

    source.graph.initializers["decay"].const_value = ir.tensor(np.float32(0.9991), name="decay")
    context.budget(60)


def test_a_loss_that_builds_up_in_the_state_breaks_its_budget(fed):
    options = {"inputs": "a.wav", "sample_rate": 16000, "window": (50, 40)}
    with pytest.raises(gsurg.CheckError, match=r"differs on a\.wav, all 100 windows in turn"):
        gsurg.apply(leaky(), ["rename:state=h,stateN=hn", "set-input:sr=16000", slower_decay], **options)


def test_diff_and_bench_play_the_windows(fed, cli):
    onnx.save(leaky(), "a.onnx")
    onnx.save(leaky(0.9991), "b.onnx")
    outcome = cli("diff", "a.onnx", "b.onnx", *WINDOWS, "--min-snr", 60, "--json")
    assert outcome.code == 1 and "all 100 windows in turn" in json.dumps(outcome.json["outputs"])
    assert cli("diff", "a.onnx", "b.onnx", *WINDOWS, "--min-snr", 40).code == 0

    [timed] = cli("bench", "a.onnx", *WINDOWS, "--runs", 3, "--no-operators", "--json").json["models"]
    assert timed["real_time_factor"] == pytest.approx(timed["latency_ms"]["median"] / 2.5)


def test_a_lossy_pass_measures_the_whole_clip(fed):
    source = model(
        """g (float[1,64] x, float[1,64] h) => (float[1,64] y, float[1,64] hn) {
        a = MatMul(x, u)  b = MatMul(h, v)  c = Add(a, b)  hn = Tanh(c)  y = Neg(hn) }""",
        u=noise(64, 64) / 8, v=noise(64, 64, seed=1) / 9,
    )  # fmt: skip
    result = gsurg.apply(source, ["int4:min_snr=25"], "out.onnx", "a.wav", sample_rate=16000, window=64)
    onnx.save(source, "m.onnx")
    played = []
    for path in ("m.onnx", "out.onnx"):
        run, state, outputs = gsurg.load(path), np.zeros((1, 64), np.float32), []
        for window in np.pad(AUDIO, (0, 32)).reshape(-1, 1, 64):
            y, state = run({"x": window, "h": state}).values()
            outputs.append(y)
        played.append(outputs)
    assert result.report["verified"] and snr(*played) > 25


def test_audio_goes_through_a_normalisation_that_is_on_the_host(cli):
    source = model(
        """g (float[B,T] wave) => (float[B,T] y) { mean = ReduceMean(wave, one)  x = Sub(wave, mean)
        squares = Mul(x, x)  variance = ReduceMean(squares, one)  padded = Add(variance, epsilon)
        deviation = Sqrt(padded)  scaled = Div(x, deviation)  y = Tanh(scaled) }""",
        one=[1], epsilon=1e-7,
    )  # fmt: skip
    gsurg.apply(source, ["strip-norm", "rename:wave=signal"], "m.onnx")
    soundfile.write("a.wav", AUDIO, 16000, "FLOAT")
    assert not cli("apply", "m.onnx", *WINDOWS[:4], "--save-inputs", "fed").code
    assert snr([(AUDIO - AUDIO.mean()) / AUDIO.std()], np.load("fed/000.npy")) > 100

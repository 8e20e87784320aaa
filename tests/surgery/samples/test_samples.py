"""Made-up inputs are valid, and the user's are read and checked."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

import gsurg
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.storage.scratch import Scratch
from support.onnx_tools import model, noise, two_layers


def samples(source, **settings):
    with Scratch() as scratch:
        program = load_program(source, scratch)
        return [case.sample.feeds for case in Sampler(program, SampleSettings.of(settings)).cases(program)]


def test_noise_a_tone_and_silence_at_several_sizes():
    inputs = [
        feeds["x"] for feeds in samples(model("g (float[B,4,T] x) => (float[B,4,T] y) { y = Relu(x) }"))
    ]
    assert len({x.shape[0] for x in inputs}) == 3 and len({x.shape[2] for x in inputs}) >= 4
    assert any(not x.any() for x in inputs) and any(x.shape[2] == 1 for x in inputs)


def test_indices_stay_in_range():
    source = model(
        "g (int64[B,S] ids) => (float[N,2] y) { flat = Reshape(ids, all)  y = Gather(table, flat) }",
        all=[-1],
        table=noise(3, 2),
    )
    assert set(np.concatenate([feeds["ids"].ravel() for feeds in samples(source)])) == {0, 1, 2}


def test_lengths_agree_and_masks_are_masks():
    source = model(
        """g (float[B,4,T] x, int64[B] n, int64[B,T] attention_mask) => (bool[B,T] valid, int64[B,T] m) {
            t = ReduceMax<keepdims=0>(n)  steps = Range(zero, t, one)  column = Unsqueeze(n, last)
            valid = Less(steps, column)  m = Identity(attention_mask) }""",
        zero=0,
        one=1,
        last=[-1],
    )
    for feeds in samples(source):
        assert feeds["n"].max() == feeds["x"].shape[2] and feeds["n"].min() >= 1
        assert (feeds["attention_mask"] == (np.arange(feeds["x"].shape[2]) < feeds["n"][:, None])).all()


@pytest.mark.parametrize("total", ["total", '"past + new"'])
def test_a_mask_that_covers_past_and_new_tokens(total):
    source = model(f"""g (float[1,new,4] x, float[1,past,4] cache, float[1,new,{total}] mask) => (float[1,new,K] y) {{
        keys = Concat<axis=1>(cache, x)  t = Transpose<perm=[0,2,1]>(keys)  s = MatMul(x, t)  y = Add(s, mask) }}""")
    found = samples(source)
    assert len({feeds["mask"].shape for feeds in found}) >= 3
    assert any(feeds["x"].shape != feeds["cache"].shape for feeds in found)
    assert all((feeds["mask"] <= 0).all() and (feeds["mask"][..., 0] == 0).all() for feeds in found)


def test_sizes_that_must_be_multiples():
    source = model("g (float[1,4,T] x) => (float[1,4,16,U] y) { y = Reshape(x, s) }", s=[1, 4, 16, -1])
    assert len({feeds["x"].shape for feeds in samples(source)}) >= 3


def test_values_that_must_be_positive():
    assert all(
        (feeds["x"] > 0).all() for feeds in samples(model("g (float[40] x) => (float[40] y) { y = Log(x) }"))
    )


def test_dim_sets_a_size_or_a_range():
    source = model("g (float[B,4,T] x) => (float[B,4,T] y) { y = Relu(x) }")
    assert {feeds["x"].shape[2] for feeds in samples(source, dims=["T=100"])} == {100}
    lengths = {feeds["x"].shape[2] for feeds in samples(source, dims=["T=8..1000"])}
    assert len(lengths) == 3 and (min(lengths), max(lengths)) == (8, 1000)


def test_when_nothing_runs_it_asks_for_inputs(cli):
    onnx.save(model("g (float[1,T] x) => (float[1237] y) { y = Reshape(x, s) }", s=[1237]), "in.onnx")
    outcome = cli("apply", "in.onnx")
    assert outcome.code == 2 and "--inputs" in outcome.err and not Path("in.out.onnx").exists()
    assert cli("apply", "in.onnx", "--dim", "T=1237").code == 0


def test_files_and_folders(cli):
    onnx.save(two_layers(), "in.onnx")
    Path("more").mkdir()
    np.savez("a.npz", x=noise(2, 64))
    np.save("more/b.npy", noise(5, 64))
    np.savez("more/c.npz", x=noise(1, 64))
    report = cli("apply", "in.onnx", "--inputs", "a.npz", "--inputs", "more", "--json").json
    assert [Path(label).name for label in report["samples"]] == ["a.npz", "b.npy", "c.npz"] and not report[
        "made_up"
    ]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"xx": noise(2, 64)}, "no input 'xx'. Did you mean 'x'?"),
        ({}, "'x' (float32[B,64]) is missing"),
        ({"x": noise(2, 63)}, "shape [2, 63]"),
        ({"x": noise(64)}, "shape [64]"),
        ({"x": np.zeros((2, 64))}, "is float64, but the model takes float32"),
        ({"x": np.array([{}])}, "Python objects"),
    ],
)
def test_wrong_inputs_exit_2(arrays, cause, cli):
    onnx.save(two_layers(), "in.onnx")
    np.savez("bad.npz", **arrays)
    outcome = cli("apply", "in.onnx", "--inputs", "bad.npz")
    assert outcome.code == 2 and "bad.npz" in outcome.err and cause in outcome.err


def test_audio_is_mixed_down_and_resampled_but_never_by_a_guess(cli):
    source = model("g (float[1,T] x) => (float[1,T] y) { y = Relu(x) }")
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(48000) / 48000)
    soundfile.write("stereo.flac", np.stack([tone, 0 * tone], 1), 48000, subtype="PCM_24")
    expected = np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)[None]
    for channel, gain in ((None, 0.25), (0, 0.5)):
        [feeds] = samples(source, inputs="stereo.flac", sample_rate=16000, channel=channel)
        np.testing.assert_allclose(feeds["x"][:, 200:-200], gain * expected[:, 200:-200], atol=1e-4)

    onnx.save(source, "in.onnx")
    outcome = cli("apply", "in.onnx", "--inputs", "stereo.flac")
    assert outcome.code == 2 and "--sample-rate" in outcome.err
    source.metadata_props.add(key="sample_rate", value="8000")
    assert samples(source, inputs="stereo.flac")[0]["x"].shape == (1, 8000)


def test_sizes_that_follow_from_one_another():
    source = model(
        """g (float[B,2,frames] mel, float[B,1,n] pitch, float[B,1,samples] wave) => (float[B,1,U] y) {
            up = ConvTranspose<strides=[24]>(mel, k24)  mixed = Add(up, wave)
            source = ConvTranspose<strides=[8]>(pitch, k8)  y = Mul(mixed, source) }""",
        k24=noise(2, 1, 24),
        k8=noise(1, 1, 8),
    )
    lengths = {tuple(array.shape[2] for array in feeds.values()) for feeds in samples(source)}
    assert len(lengths) >= 3 and all(
        (n, samples) == (3 * frames, 24 * frames) for frames, n, samples in lengths
    )


def test_a_waveform_of_whole_frames_stays_short():
    source = model("g (float[1,1,T] x) => (float[1,1,T] y) { y = Tanh(x) }")
    for port in (source.graph.input[0], source.graph.output[0]):
        port.type.tensor_type.shape.dim[2].dim_param = "512*T"
    assert gsurg.apply(source, []).report["samples"][:3] == ["noise, T=7", "tone, T=12", "noise, T=21"]


def test_saved_inputs_can_be_read_back(cli):
    onnx.save(model("g (float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }"), "m.onnx")
    np.savez("x.npz", a=np.float32([1, 2]), b=np.float32([3, 4]))
    assert (
        cli("apply", "m.onnx", "--inputs", "x.npz", "--inputs", "x.npz", "--save-inputs", "saved").code == 0
    )
    assert len(cli("apply", "m.onnx", "--inputs", "saved", "--json").json["samples"]) == 2

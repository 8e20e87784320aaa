"""`diff --blame`, held to models in which only that one part was changed."""

from functools import reduce

import numpy as np
import pytest

import gsurg
from support import voices
from support.modules import encoder_and_decoder
from support.onnx_tools import VOC, model, noise, run, snr
from support.tampering import saved, scaled, scrambled

X = {"x": noise(8, 64)}
FACTORS = {"side": 1.5, "first": 1.0001, "second": 1.001, "last": 1.002}


def changed(source, *weights):
    return reduce(lambda result, name: scaled(result, name, FACTORS.get(name, 1.01)), weights, source)


def alone(source, *weights):
    return snr(run(source, **X)["y"], run(changed(source, *weights), **X)["y"])


@pytest.mark.parametrize("disguise", [lambda each: each, scrambled], ids=["same names", "other names"])
def test_each_figure_is_that_of_the_change_alone(disguise):
    source = encoder_and_decoder()
    found = gsurg.diff(source, disguise(changed(source, *FACTORS)), X, blame=True)
    assert found["first_divergence"]["scope"] == "side"
    nodes = {each["node"]: each["output_snr"] for each in found["blame"]}
    weights = {"/enc/second": "second", "/enc/first": "first", "/side": "side", "/dec": "last"}
    expected = {f"{path}/MatMul": alone(source, weight) for path, weight in weights.items()}
    assert nodes == pytest.approx(expected, abs=0.1)
    assert list(nodes) == sorted(expected, key=expected.get)
    top = found["blame_by_module"][0]
    assert (top["scope"], top["output_snr"]) == (
        "enc",
        pytest.approx(alone(source, "first", "second"), abs=0.1),
    )


def test_modules_that_take_turns_are_measured_apart():
    steps = "".join(
        f'["/attn/attn.{i}/MatMul"] a{i} = MatMul(f{i}, wa{i})  ["/ffn/ffn.{i}/MatMul"] f{i + 1} = MatMul(a{i}, wf{i})'
        for i in range(3)
    )
    weights = {
        f"w{kind}{i}": noise(64, 64, seed=i + 3 * (kind == "a")) / 8 for kind in "af" for i in range(3)
    }
    source = model(
        f"g (float[B,64] x) => (float[B,64] y) {{ f0 = Neg(x)  {steps}  y = Tanh(f3) }}", **weights
    )
    found = gsurg.diff(source, changed(source, "wa0", "wa1", "wa2", "wf0", "wf1"), X, blame=True)
    modules = {each["scope"]: each["output_snr"] for each in found["blame_by_module"]}
    assert modules["attn"] == pytest.approx(alone(source, "wa0", "wa1", "wa2"), abs=0.1)
    assert modules["ffn"] == pytest.approx(alone(source, "wf0", "wf1"), abs=0.1)


def test_a_node_with_no_path_counts_with_the_module_around_it():
    source = encoder_and_decoder()
    source.graph.node[4].name = "MatMul_7"
    worst = gsurg.diff(source, changed(source, "second"), X, blame=True)["blame"][0]
    assert (worst["node"], worst["scope"]) == ("MatMul_7", "enc")


def test_audio_is_ranked_as_it_is_heard():
    """A flipped sign has the worst SNR that there is, and cannot be heard."""
    text = "g (float[1,T] x) => (float[1,T] audio) { [gain] g = Mul(x, gain)  [sign] audio = Mul(g, sign) }"
    a, b = model(text, gain=0.25, sign=1.0), model(text, gain=0.3, sign=-1.0)
    gain, sign = gsurg.diff(a, b, {"x": noise(1, 16000)}, blame=True)["blame"]
    assert (gain["node"], sign["node"]) == ("gain", "sign") and sign["output_snr"] < gain["output_snr"]
    assert gain["heard"]["mel_gap"] == pytest.approx(20 * np.log10(1.2), abs=0.05)


def test_moved_durations_are_counted_and_hide_nothing_behind_them():
    source = voices.speaker()
    other = scaled(scaled(source, "predictor", 1.2), "last", 1.01)
    blamed = {
        each["value"]: each for each in gsurg.diff(source, other, voices.sentences(1), blame=True)["blame"]
    }
    assert blamed["predicted"]["heard"]["moved"] > 0.2 and next(iter(blamed)) == "predicted"
    assert 35 < blamed["c"]["output_snr"] < 50


def test_equal_models_have_none_and_a_host_step_is_none(cli):
    cli("apply", VOC, "--pass", "strip-istft", "-o", "out.onnx")
    assert cli("diff", VOC, VOC, "--blame", "--json").json["blame"] == []
    assert all(
        each["output_snr"] > 80 for each in cli("diff", VOC, "out.onnx", "--blame", "--json").json["blame"]
    )


def test_the_terminal_says_what_is_compared_and_on_which_sample(cli, tmp_path):
    source = encoder_and_decoder()
    np.savez("x.npz", **X)
    shown = cli(
        "diff", *saved(tmp_path, a=source, b=changed(source, *FACTORS)), "--blame", "--inputs", "x.npz"
    ).out
    assert "with one part as B has it, on x.npz" in shown and f"{alone(source, 'last'):.1f} dB" in shown

"""`join`, against the two models run one after the other."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import gsurg
from support.old_runtime import RUNS_IRFFT
from support.onnx_tools import VOC, interface, model, noise, run, snr


def save(name, text, **options):
    onnx.save(model(text, **options), name)


def joined(cli, *options, first="a.onnx"):
    return cli("apply", first, "--pass", ",".join(["join:b.onnx", *options]), "-o", "ab.onnx", "--json")


def test_across_opsets_and_clashing_names_and_sizes(cli):
    first = "g (float[B,T] x) => (float[B,1,T] y) { h = Mul(x, w)  y = Unsqueeze<axes=[1]>(h) }"
    second = "g (float[N,1,L] x) => (float[N,T,8] y) { h = Conv<strides=[2]>(x, w)  y = Transpose<perm=[0,2,1]>(h) }"
    save("a.onnx", first, opset=11, w=2.0)
    save("b.onnx", second, w=noise(8, 1, 400))
    assert joined(cli).json["verified"]
    onnx.checker.check_model("ab.onnx", full_check=True)
    assert interface("ab.onnx") == ({"x": ["B", "T"]}, {"y": ["B", "T_2", 8]})
    x = noise(2, 999)
    assert snr(run("b.onnx", x=run("a.onnx", x=x)["y"])["y"], run("ab.onnx", x=x)["y"]) > 120


def test_a_second_model_that_runs_although_the_checker_dislikes_it(cli):
    save("a.onnx", "g (float[B,T] x) => (float[B,T] wave) { wave = Neg(x) }")
    flat_signal = "g (float[B,T] wave) => (float[B,F,9,2] y) { y = STFT(wave, hop, window) }"
    save("b.onnx", flat_signal, hop=4, window=np.hanning(16))
    with pytest.raises(onnx.shape_inference.InferenceError):
        onnx.checker.check_model("b.onnx", full_check=True)
    assert joined(cli).json["verified"]
    x = noise(2, 99)
    assert snr(run("b.onnx", wave=-x)["y"], run("ab.onnx", x=x)["y"]) > 120


TWO = "g (float[N] x, float[1] h) => (float[N] f, float[1] rest) { f = Abs(x)  rest = Neg(h) }"


@pytest.mark.parametrize(("taker", "pairs"), [("f", []), ("mel", ["f=mel"])])
def test_by_name_or_by_pairs_and_all_else_stays(taker, pairs, cli):
    save("a.onnx", TWO)
    save(
        "b.onnx",
        f"g (float[1] h, float16[N] {taker}) => (float[N] y) {{ w = Cast<to=1>({taker})  y = Add(w, h) }}",
    )
    assert joined(cli, *pairs).code == 0
    found = run("ab.onnx", x=np.float32([-1, 2]), h=np.float32([3]), b_h=np.float32([10]))
    assert {name: each.tolist() for name, each in found.items()} == {"y": [11, 12], "rest": [-3]}


@RUNS_IRFFT
def test_the_host_steps_of_both_are_carried(cli):
    save("raw.onnx", "g (float[B,80,T] x) => (float[B,80,T] y) { y = Tanh(x) }")
    gsurg.apply("raw.onnx", ["rename:x=inner,y=between"], "a.onnx")
    gsurg.apply(VOC, ["strip-istft", "rename:mel=features"], "b.onnx")
    assert joined(cli).json["host_steps"] == ["rename", "istft"]
    x = noise(1, 80, 20)
    assert snr(run(VOC, mel=np.tanh(x))["audio"], gsurg.load("ab.onnx")({"x": x})["audio"]) > 90


def test_a_host_step_between_the_two_is_refused(cli):
    gsurg.apply(VOC, ["strip-istft"], "a.onnx")
    save("b.onnx", "g (float[?,?,?] x) => (float[?,?,?] y) { y = Neg(x) }")
    outcome = joined(cli)
    assert outcome.code == 1 and "'istft' of this model would have to run between" in outcome.err


def test_both_draw_noise(cli):
    for name in "ab":
        save(
            f"{name}.onnx",
            f"g (float[N] x) => (float[N] y) {{ {name} = RandomNormalLike(x)  y = Mul(x, {name}) }}",
        )
    assert joined(cli).json["verified"]


@pytest.mark.parametrize(
    ("second", "code", "cause"),
    [
        ("(float[N] p, float[N] q) => (float[N] y) { y = Add(p, q) }", 2, "Pair them, as in join:b.onnx,f=p"),
        ("(float[N,2] f) => (float[N,2] y) { y = Neg(f) }", 1, "but 'f' of b.onnx takes float32[N,2]"),
        (None, 2, "b.onnx"),
    ],
)
def test_what_does_not_fit_says_why(second, code, cause, cli):
    save("a.onnx", TWO)
    if second:
        save("b.onnx", f"g {second}")
    outcome = joined(cli)
    assert (outcome.code, cause in outcome.err, Path("ab.onnx").exists()) == (code, True, False), outcome.err


@pytest.mark.slow
def test_a_recipe_follows_the_other_model(cli):
    recipe = '[jobs.both]\nmodel = "a.onnx"\npasses = "join:b.onnx"\noutput = "ab.onnx"\n'
    Path("gsurg.toml").write_text(recipe + '[jobs.second]\nmodel = "raw.onnx"\noutput = "b.onnx"\n')
    for gain in (2.0, 3.0):
        save("raw.onnx", "g (float[N] x) => (float[N] y) { y = Mul(x, gain) }", gain=gain)
        if not Path("a.onnx").exists():
            shutil.copy("raw.onnx", "a.onnx")
        assert cli("run", "--cache-dir", "cache").code == 0
        assert run("ab.onnx", x=np.float32([1]))["y"] == 2 * gain

"""`--run` in onnxruntime-web, and the claims of gsurg's tables, held to that runtime in Node.js and Chromium."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import gsurg
from gsurg.surgery.errors import RunError
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.runtimes.web import setup
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.subject import Subject
from gsurg.targets import table
from gsurg.targets.running import RUNTIMES
from gsurg.targets.target import Target
from support.onnx_tools import VOC, model, noise, run, snr
from support.web_faults import BARE_CONV, FAULTS, NEAR_MISSES

pytestmark = pytest.mark.slow
WRONG = FAULTS | {"a Conv with no kernel_shape": BARE_CONV}


def wrong_entries(source, feeds, expected):
    """Return the entry points that throw, or give other values."""
    wrong = []
    with Scratch() as scratch:
        program = load_program(source, scratch)
        for runtime in RUNTIMES["webgpu"]:
            try:
                got = Subject(program, runtime=runtime).run(Sample("x", feeds))
            except RunError:
                got = None
            if not got or not all(
                got[n].shape == e.shape and snr(e, got[n]) > 55 for n, e in expected.items()
            ):
                wrong.append(runtime.entry)
    return tuple(wrong)


def failures(source):
    with Scratch() as scratch:
        return Target("webgpu").assess(load_program(source, scratch), verified=False).having("fail")


@pytest.mark.parametrize("name", WRONG)
def test_each_fault_is_real_and_is_worked_around(name):
    fault = WRONG[name]
    source, feeds = fault.model(), fault.feeds()
    expected = run(source, **feeds)
    assert failures(source)
    assert wrong_entries(source, feeds, expected) == fault.wrong_in
    assert not wrong_entries(gsurg.apply(source, target="webgpu", verify=False).model, feeds, expected)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_each_near_miss_is_right_as_it_is(name):
    source, feeds = NEAR_MISSES[name].model(), NEAR_MISSES[name].feeds()
    assert not failures(source)
    assert not wrong_entries(source, feeds, run(source, **feeds))


def test_the_table_has_the_operators_that_the_package_lists():
    assert table.read("webgpu").version == table.read("web").version == setup.VERSION
    rows = re.findall(
        r"^\| (\w+) \| (.*?) \|", (setup.package() / "docs/webgpu-operators.md").read_text(), re.M
    )
    listed = {name for name, domains in rows if "ai.onnx(" in domains and not name.startswith("Memcpy")}
    listed |= {f"com.microsoft::{name}" for name, domains in rows if "com.microsoft(" in domains}
    assert set(table.read("webgpu").types) == listed


@pytest.fixture
def sine(cli):
    """Its angles are exact on both sides, and a GPU's sine is not made for their size."""
    text = "g (float[1,T] x) => (float[1,T] y) { n = Neg(x)  [wide] a = Mul(n, k)  [sine] s = Sin(a)  y = Neg(s) }"
    onnx.save(model(text, k=2.0**24), "sine.onnx")
    return "sine.onnx"


def test_a_sine_of_a_huge_angle_is_caught_only_by_running(cli, sine):
    looked_up = cli("apply", sine, "--target", "webgpu", "-o", "a.onnx")
    assert looked_up.code == 0 and "only looked up" in " ".join(looked_up.out.split())
    ran = cli("apply", sine, "--target", "webgpu", "--run", "-o", "b.onnx")
    assert ran.code == 1 and "Sin node 'sine'" in " ".join(ran.err.split()) and not Path("b.onnx").exists()
    checked = cli("check", sine, "--target", "webgpu", "--run", "--json")
    assert checked.code == 1 and checked.json["ran"] and checked.json["findings"][0]["subject"] == "Sin"
    assert cli("check", sine, "--target", "web", "--run").code == 0


def test_diff_inspect_and_bench_take_the_runtime(cli, sine):
    there = "--target", "webgpu", "--run", "--json"
    assert cli("diff", sine, sine).code == 0
    differing = cli("diff", sine, sine, *there)
    assert differing.code == 1 and differing.json["first_divergence"]["value"] == "s"
    assert "WebGPU" in cli("inspect", sine, *there).json["stages"][-1]["name"]
    [timed] = cli("bench", sine, "--runs", 2, *there).json["models"]
    assert "WebGPU" in timed["runtime"]


def test_a_validation_error_is_a_failure():
    """Without shader-f16, the default entry point logs an error and returns a buffer."""
    source = model("g (float16[1,T] x) => (float16[1,T] y) { y = Tanh(x) }")
    with pytest.raises(gsurg.CheckError, match="f16"):
        gsurg.apply(source, target="webgpu", run=True)


def test_a_recipe_runs_its_result_with_the_host_steps_in_wasm(cli):
    job = f"model = '{VOC}'\npasses = 'strip-istft'\noutput = 'voc.onnx'\ntarget = 'web'\nrun = true"
    Path("gsurg.toml").write_text(f"[jobs.voc]\n{job}")
    outcome = cli("run", "--no-cache", "--json")
    assert outcome.code == 0 and "wasm in Node.js" in outcome.out


def test_a_streaming_model_runs_in_pieces():
    text = "g (float[1,4,T] x) => (float[1,4,T] y) { h = Conv<pads=[2,2]>(x, w)  y = Tanh(h) }"
    result = gsurg.apply(model(text, w=0.2 * noise(4, 4, 5)), "stream", target="webgpu", run=True)
    runs = result.report["stages"][-1]["figures"]["target"]["runs"]
    assert len(runs) == 2 and all(each["snr"] > 55 for each in runs)


def test_an_optimized_llama_is_right_with_both_entry_points():
    from support import transformer_exports as exports

    module, feeds = exports.Flat("llama", "eager"), exports.feeds("llama")
    result = gsurg.apply(exports.export(module, "legacy"), "optimize", target="webgpu", verify=False).model
    assert not wrong_entries(result, feeds, {"hidden": module.expected(feeds)[0]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--run", "Name it with --target"),
        ("--run --target webgpu --no-verify", "Keep one"),
        ("--run --target tensorrt", "--provider tensorrt"),
    ],
)
def test_a_run_that_makes_no_sense_is_refused(cli, arguments, message):
    outcome = cli("apply", VOC, "-o", "a.onnx", *arguments.split())
    assert outcome.code == 2 and message in " ".join(outcome.err.split())


def test_what_is_missing_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CHROMIUM", "nowhere")
    for find, name in ((setup.node, "Node.js"), (setup.chromium, "CHROMIUM=nowhere"), (setup.package, "npm")):
        with pytest.raises(gsurg.InputError, match=name):
            find()


def test_reduce_needs_no_script_for_a_fault_of_the_target(cli):
    text = """g (float[1,8,T] x) => (float[1,4,S] y) {
        c = Conv<kernel_shape=[3]>(x, w)  t = Tanh(c)
        up = ConvTranspose<strides=[2], pads=[0,2]>(t, v)  y = Erf(up) }"""
    onnx.save(model(text, w=noise(64, 8, 3) / 5, v=noise(64, 4, 4) / 8), "m.onnx")
    found = cli("reduce", "m.onnx", "--target", "webgpu", "--run", "--json").json
    assert [each["op"] for each in found["left"]] == ["ConvTranspose"]
    feeds = dict(np.load(found["inputs"]))
    assert wrong_entries(onnx.load(found["output"]), feeds, run(found["output"], **feeds))

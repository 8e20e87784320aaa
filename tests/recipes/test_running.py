"""Jobs, their failures, their expectations and the reports."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from markdown_it import MarkdownIt

from gsurg import host
from gsurg.recipes import reports
from gsurg.recipes.expect import Expectation
from gsurg.recipes.outcome import Outcome
from support.onnx_tools import VOC, model, noise, session, snr


def statuses(job):
    return {check["name"]: check["status"] for check in job["checks"]}


@pytest.mark.slow
def test_a_crash_fails_its_own_job_and_those_that_need_it(run):
    Path("bad.py").write_text(
        "import ctypes\ndef crash(model):\n    print('noise')\n    ctypes.string_at(0)\n"
    )
    Path("crash.onnx").write_bytes(b"the earlier output")
    recipe = f"""
    junit = "out/junit.xml"
    [jobs]
    crash = {{ model = "in.onnx", passes = ["bad.py:crash"], output = "crash.onnx" }}
    after = {{ from = "crash", output = "after.onnx" }}
    voc = {{ model = '{VOC}', passes = ["strip-istft"], output = "dist/voc.onnx" }}
    tidy = {{ from = "voc", passes = ["optimize"], output = "dist/tidy.onnx" }}
    """
    outcome = run(recipe, "--report", "report.json")
    assert outcome.code == 1 and json.loads(Path("report.json").read_text()) == outcome.json
    assert [job["status"] for job in outcome.json["jobs"]] == ["failed", "skipped", "passed", "passed"]
    assert "SIGSEGV" in outcome.err and "bad.py:crash" in outcome.json["jobs"][0]["error"]
    assert Path("crash.onnx").read_bytes() == b"the earlier output"
    assert "SIGSEGV" in json.loads(Path("crash.run/report.json").read_text())["error"]["message"]
    suites = ElementTree.parse("out/junit.xml").getroot()
    assert [suites.get(key) for key in ("tests", "failures", "skipped")] == ["4", "1", "1"]

    feeds = {"mel": noise(1, 80, 20)}
    audio = host.load("dist/tidy.meta.json").after(session("dist/tidy.onnx")(feeds))["audio"]
    assert snr(session(VOC)(feeds)["audio"], audio) > 100


@pytest.mark.slow
def test_expectations_are_measured_and_a_failed_one_keeps_the_old_output(run):
    np.savez("sample.npz", x=(x := noise(5, 64)))
    job = '[jobs.a]\nmodel = "in.onnx"\npasses = ["int4"]\ninputs = "sample.npz"\noutput = "a.onnx"\n[jobs.a.expect]\n'
    met = """max_mb = 0.01
    max_nodes = 3
    ops = ["MatMulNBits", "Re*"]
    no_ops = ["MatMul"]
    min_snr = 10
    min_cosine = 0.9
    max_error = 100
    warn_error = 1e-3
    inputs = ["x=f32[batch,64]"]
    outputs = ["y"]
    opset = 18
    target = "web"
    """
    outcome = run(job + met)
    (result,) = outcome.json["jobs"]
    assert outcome.code == 0 and statuses(result) == dict.fromkeys(statuses(result), "passed") | {
        "warn_error": "warned"
    }
    want, got = (
        session(name, optimize=True)({"x": x})["y"].astype(float).ravel() for name in ("in.onnx", "a.onnx")
    )
    error, peak = np.abs(want - got), np.abs(want).max()
    cosine = want @ got / np.linalg.norm(want) / np.linalg.norm(got)
    figures = [snr(want, got), cosine, error.max(), error.mean(), error.max() / peak, error.mean() / peak]
    np.testing.assert_allclose(list(result["numerics"].values()), figures, rtol=1e-3)
    assert len(result["checks"]) == 12 and result["bytes"] == Path("a.onnx").stat().st_size

    before = Path("a.onnx").read_bytes()
    unmet = """max_mb = 0.001
    max_nodes = 2
    ops = ["MatMul"]
    no_ops = ["Rleu"]
    min_snr = 70
    min_cosine = 0.9999999
    max_error = 1e-3
    inputs = ["x=f32[1,64]"]
    outputs = ["y", "z"]
    opset = 17
    target = "tensorrt"
    """
    outcome = run(job.replace('"int4"', '"int4:bits=8"') + unmet)
    assert outcome.code == 1 and list(statuses(outcome.json["jobs"][0]).values()) == ["failed"] * 11
    assert "Did you mean 'Relu'" in outcome.err and Path("a.onnx").read_bytes() == before


@pytest.mark.slow
def test_fp16_is_held_to_its_figure_in_true_half_precision(run):
    chain = "  ".join(f"v{i + 1} = {'Mul' if i % 2 else 'Add'}(v{i}, k)" for i in range(40))
    text = f"g (float[B,64] x) => (float[B,64] y) {{ v0 = MatMul(x, a)  {chain}  y = MatMul(v40, a) }}"
    onnx.save(model(text, a=np.eye(64), k=np.full(64, 1 + 2**-7)), "in.onnx")
    (job,) = run('[jobs.a]\nmodel = "in.onnx"\npasses = ["fp16"]\noutput = "a.onnx"').json["jobs"]
    true_half, widened = (stage["numerics"]["original"]["snr"] for stage in job["report"]["stages"][1:])
    assert job["numerics"]["snr"] == true_half < widened - 3


def test_names_stay_plain_text_in_reports():
    name = "a|b <img src=x> *c* [d](e) `f`\n# g\x1b &amp; https://h.example"
    failed = Outcome(name, name, error=f"```\n{name}", checks=[Expectation("ops", "failed", name)])
    report = reports.document(Path(name), [failed])

    page = MarkdownIt("commonmark").enable("table").render(reports.markdown(report))
    assert page.count("<td") == 9 and not any(tag in page for tag in ("<img", "<em>", "<a ", "<h1>", "\x1b"))
    assert "a|b &lt;img src=x&gt; *c* [d](e) `f` # g\\x1b &amp;amp; https://h.example" in page
    (failure,) = ElementTree.fromstring(reports.junit(report).encode()).iter("failure")
    assert failure.text == name.replace("\x1b", "\\x1b")


def test_a_step_summary_is_added_to(tmp_path, monkeypatch):
    report = reports.document(Path("r.toml"), [Outcome("a", "a.onnx", "passed")])
    summary, other = tmp_path / "summary", tmp_path / "other.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    for path in (summary, other):
        path.write_text("earlier\n")
        reports.write(report, {"markdown": path})
    assert summary.read_bytes() == b"earlier\n" + other.read_bytes()


@pytest.mark.slow
def test_a_failure_before_the_first_stage_shows_in_the_run_folder(run):
    outcome = run('[jobs.a]\nmodel = "in.onnx"\ndims = { T = 5 }\noutput = "a.onnx"')
    assert outcome.code == 1 and "`dims` T=5: no input has a dynamic dimension 'T'" in outcome.err
    assert not json.loads(Path("a.run/report.json").read_text())["ok"]

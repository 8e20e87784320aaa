"""The files in stored/ are as a release wrote or took them. They must keep opening, and are never rewritten."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import gsurg
from gsurg import host
from support.onnx_tools import VOC, ops, snr
from support.streaming import joined

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("meta", sorted(STORED.glob("meta-*/*.meta.json")), ids=lambda path: path.name)
def test_a_meta_file_gives_the_original_models_values(meta):
    arrays = {}
    for key, array in np.load(meta.with_name(meta.name.replace(".meta.json", ".npz"))).items():
        side, _, name = key.partition("/")
        arrays.setdefault(side, {})[name] = array
    steps = host.load(meta)
    results = steps.after(arrays["graph"]) if "graph" in arrays else steps.before(arrays["user"])
    expected = arrays.get("after") or arrays["before"]
    assert results.keys() == expected.keys()
    assert all(snr(expected[name], results[name]) > 80 for name in expected)


@pytest.mark.parametrize("folder", sorted(STORED.glob("stream-*")), ids=lambda path: path.name)
def test_a_streaming_model_runs_and_takes_further_passes(folder, cli):
    shutil.copytree(folder, "old")
    assert cli("apply", "old/m.onnx", "--pass", "optimize", "-o", "new.onnx").code == 0
    assert cli("host", "old/m.onnx", "-o", "old/host.py").code == 0
    arrays = np.load("old/m.npz")
    for generate in (gsurg.load("new.onnx").generate, runpy.run_path("old/host.py")["generate"]):
        assert snr(arrays["y"], joined(generate({"x": arrays["x"]}), "y")) > 80


def test_a_run_folder_opens_whole(cli):
    found = cli("inspect", STORED / "run-1/ok", "--json").json
    assert [(each["name"], each["nodes"]) for each in found["stages"]] == [
        ("input", 4),
        ("optimize", 2),
        ("fp16", 4),
        ("output", 4),
    ]
    assert found["comparison"]["values"] and found["comparison"]["changes"][0]["causes"]


def test_a_run_folder_with_samples_is_judged_on_them(cli):
    found = cli("inspect", STORED / "run-1/samples", "--json").json["comparison"]
    assert found["samples"] == ["x.npz"] and found["values"] and 50 < found["outputs"][0]["snr"] < 80


def test_a_failed_runs_folder_shows_its_fault(cli):
    found = cli("inspect", STORED / "run-1/failed", "--json").json
    assert found["stages"][-1]["status"] == "failed"
    assert found["comparison"]["first_divergence"]["value"] == "t"


def test_a_recipe_runs(cli, tmp_path):
    shutil.copy(STORED / "recipe-1/gsurg.toml", tmp_path)
    shutil.copy(VOC, tmp_path)
    outcome = cli("run", "--no-cache")
    assert outcome.code == 0, outcome.out
    assert all(
        (tmp_path / "dist" / name).exists()
        for name in ("report.json", "junit.xml", "summary.md", "runs/small")
    )
    assert "MatMulNBits" in ops(tmp_path / "dist/small.onnx")


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("meta-1/istft.meta.json", "host meta-1/istft.meta.json --lang js"),
        ("run-1/ok/report.json", "inspect run-1/ok"),
        ("recipe-1/gsurg.toml", "run recipe-1"),
    ],
)
def test_a_file_from_a_newer_gsurg_says_so(cli, tmp_path, file, command):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    text = Path(file).read_text()
    is_toml = file.endswith(".toml")
    newer = (
        text.replace("version = 1", "version = 99")
        if is_toml
        else json.dumps(json.loads(text) | {"version": 99})
    )
    Path(file).write_text(newer)
    outcome = cli(*command.split())
    assert outcome.code == 2 and "newer gsurg" in outcome.err

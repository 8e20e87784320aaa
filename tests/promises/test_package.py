"""What an installed gsurg holds, and says when an extra is missing."""

import os
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import gsurg

ROOT = Path(__file__).parents[2]


def test_the_wheel_and_the_sdist_hold_every_file_of_the_package(tmp_path):
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(command, check=True, capture_output=True)  # the wheel is built from the sdist
    source = ROOT / "src"
    files = {f.relative_to(source).as_posix() for f in source.rglob("*.*") if "__pycache__" not in f.parts}
    assert {Path(name).suffix for name in files} >= {".py", ".typed", ".js", ".tcss", ".toml"}
    with (
        zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel,
        tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist,
    ):
        assert files <= set(wheel.namelist())
        assert sum(each.size for each in sdist) < 10e6


def test_version(cli):
    assert gsurg.__version__ in cli("--version").out


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ins", "inspect"),
        ("apply m.onnx --pass strip-i", "strip-istft"),
        ("check m.onnx --target we", "webgpu"),
    ],
)
def test_shell_completion(typed, offered):
    asked = {
        "_GSURG_COMPLETE": "bash_complete",
        "COMP_WORDS": f"gsurg {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    code = "from gsurg.cli import main; main(prog_name='gsurg')"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | asked, capture_output=True, text=True
    )
    assert f"plain,{offered}" in done.stdout.splitlines()


@pytest.mark.parametrize(
    ("missing", "command", "extra"),
    [
        ("torch", "info m.pt2", "[torch]"),
        ("torch", "export m.py:load -o m.pt2", "[torch]"),
        ("executorch", "inspect m.pte", "[edge]"),
        ("transformers", "export hf:some/model -o m.pt2", "[hf]"),
    ],
)
def test_a_missing_extra_says_what_to_install(cli, monkeypatch, missing, command, extra):
    Path("m.py").write_text("load = None")
    monkeypatch.setitem(sys.modules, missing, None)
    outcome = cli(*command.split())
    assert outcome.code == 2 and extra in outcome.err and "pip install" in outcome.err


def test_an_install_beside_a_gpu_build_brings_all_but_onnxruntime():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = (ROOT / "requirements-own-runtime.txt").read_text().splitlines()[1:]
    assert listed == [each for each in needed if Requirement(each).name != "onnxruntime"]
    waiting, reached = [*map(Requirement, listed)], set()
    while waiting:
        each = waiting.pop()
        if each.name not in reached and (not each.marker or each.marker.evaluate({"extra": ""})):
            reached.add(each.name)
            waiting += map(Requirement, metadata.requires(each.name) or ())
    assert "protobuf" in reached and not any(name.startswith("onnxruntime") for name in reached)

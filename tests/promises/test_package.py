"""What an installed gsurg holds, and says when an extra is missing."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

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

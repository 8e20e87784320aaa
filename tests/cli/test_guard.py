"""The crash guard as macOS and Windows have it, in a fresh interpreter. tests/faults has the forked one."""

import subprocess
import sys

import pytest

from gsurg.surgery import shell
from support.onnx_tools import VOC

START = "from gsurg.cli import guard, main; guard._FORKS = False; main()"
PASSES = """
import faulthandler, time

def crash(model, context):
    faulthandler._read_null()

def hang(model, context):
    print("working", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "passes.py").write_text(PASSES)

    def started(name):
        command = [sys.executable, "-c", START, "apply", VOC, "--pass", name, "-o", "out.onnx"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=tmp_path, text=True, **pipes)

    return started


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "code", "said"),
    [("optimize", 0, "Verified"), ("nothing", 2, "nothing"), ("passes.py:crash", 2, "a runtime crashed")],
)
def test_the_childs_end_is_passed_on(start, name, code, said):
    process = start(name)
    assert said in process.communicate()[0] and process.returncode == code


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "code"), [("terminate", 130), ("kill", -9)])
def test_the_child_ends_with_its_parent(start, stop, code):
    process = start("passes.py:hang")
    assert any("working" in line for line in process.stdout)
    getattr(process, stop)()
    process.communicate(timeout=60)  # the pipe closes only when the child has ended too
    assert process.returncode == code


def test_commands_are_quoted_for_windows_there(monkeypatch):
    words = ["gsurg", r"C:\models\voc.onnx", "my models\\", "set-shape:B=1,T=8", 'a"b']
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        line = shell.command_line(words)
    assert line == r'gsurg C:\models\voc.onnx "my models\\" "set-shape:B=1,T=8" "a""b"'

"""Kills, full disks, locked folders, rivals and crashes lose nothing, and the next run works."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from gsurg import host
from support.forked import Forker
from support.onnx_tools import VOC, noise, run, snr, two_layers

pytestmark = pytest.mark.slow

MEL = noise(1, 80, 9)
AGAIN = ["apply", "in.onnx", "--pass", "optimize", "-o", "dist/voc.onnx", "--no-verify"]


@pytest.fixture
def earlier(gsurg_process):
    """An input with host steps, and an output from it. Calling it checks that both are whole."""
    assert gsurg_process("apply", VOC, "--pass", "strip-istft", "-o", "in.onnx", "--no-verify").code == 0
    assert (
        gsurg_process("apply", "in.onnx", "-o", "dist/voc.onnx", "--no-verify", "--external-data").code == 0
    )
    source, expected = Path("in.onnx").read_bytes(), run(VOC, mel=MEL)["audio"]

    def check():
        assert Path("in.onnx").read_bytes() == source
        assert gsurg_process("apply", "dist/voc.onnx", "-o", "next.onnx", "--no-verify").code == 0
        assert snr(expected, host.load("next.meta.json").after(run("dist/voc.onnx", mel=MEL))["audio"]) > 100

    return check


def assert_recovers(process, earlier):
    earlier()
    assert process(*AGAIN).code == 0
    assert process("inspect", "dist/voc.run").code == 0
    assert not list(Path().rglob(".gsurg-tmp-*"))


def test_a_kill_before_each_file_operation(gsurg_process, earlier):
    for count in itertools.count():
        ended = gsurg_process(*AGAIN, *["--external-data"] * (count % 2), kill_at=count)
        earlier()
        assert gsurg_process("inspect", "dist/voc.run").is_clear()
        if ended.code == 0:
            break
        assert ended.code == -signal.SIGKILL
    assert count > 20
    for leftover in Path().rglob(".gsurg-tmp-*"):
        os.utime(leftover, (0, 0))
    assert_recovers(gsurg_process, earlier)


@pytest.mark.parametrize("largest_file", [0, 100, 5_000, 100_000])
@pytest.mark.parametrize("flags", [AGAIN, AGAIN[:-1]], ids=["unverified", "verified"])
def test_a_full_disk(gsurg_process, earlier, flags, largest_file):
    ended = gsurg_process(*flags, largest_file=largest_file)
    assert ended.is_clear([2]) and ("space" in ended.said or "TMPDIR" in ended.said), ended
    assert_recovers(gsurg_process, earlier)


@pytest.mark.parametrize("locked", ["dist", "dist/voc.run", "in.onnx"])
def test_a_place_without_permission(gsurg_process, earlier, locked):
    Path(locked).chmod(0o555 if Path(locked).is_dir() else 0)
    ended = gsurg_process(*AGAIN, unprivileged=True)
    Path(locked).chmod(0o755)
    assert ended.is_clear([2]) and "Permission denied" in ended.said, ended
    assert_recovers(gsurg_process, earlier)


def test_two_runs_on_one_output(gsurg_process, earlier):
    rival = Forker("gsurg.surgery.run.runner", "gsurg.surgery.programs.onnx", "gsurg.passes.optimize")
    rival("--version")
    for _ in range(5):
        rival.start(*AGAIN, "--pass", "rename:spec=other", "--external-data")
        for ended in (gsurg_process(*AGAIN, "--external-data"), rival.wait()):
            assert ended.is_clear([0, 2]), ended
        earlier()
        assert gsurg_process("inspect", "dist/voc.run").code == 0
    rival.close()


def test_a_native_crash_is_a_message(gsurg_process, earlier):
    Path("bad.py").write_text("import ctypes\ndef crash(model):\n    ctypes.string_at(0)\n")
    ended = gsurg_process(*AGAIN, "--pass", "bad.py:crash", "--json")
    assert ended.is_clear([2]) and "SIGSEGV" in json.loads(ended.said.splitlines()[-1])["error"]["message"]
    assert_recovers(gsurg_process, earlier)


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_a_signal_stops_the_work_itself(tmp_path, number, code):
    (tmp_path / "slow.py").write_text(
        "import os, time\ndef wait(model):\n    print(os.getpid(), flush=True)\n    time.sleep(100)\n"
    )
    command = [
        sys.executable,
        "-m",
        "gsurg",
        "apply",
        VOC,
        "--pass",
        "slow.py:wait",
        "--no-verify",
        "-o",
        "o.onnx",
    ]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert int(process.stderr.readline()) != process.pid
        process.send_signal(number)
        assert (
            b"Traceback" not in process.communicate(timeout=60)[1]
        )  # the pipe ends only when the worker does
    assert process.returncode == code and not (tmp_path / "o.onnx").exists()


def test_a_closed_pipe_does_not_stop_a_run(tmp_path):
    onnx.save(two_layers(), tmp_path / "m.onnx")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-m", "gsurg", "apply", "m.onnx"], cwd=tmp_path, stdout=writing)
    os.close(writing)
    assert done.returncode == 0 and (tmp_path / "m.out.run/report.json").exists()

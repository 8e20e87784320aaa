"""The check takes any drive and any runtime."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.samples.state import find_state
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.check import Check
from gsurg.surgery.verify.subject import Drive, Subject
from gsurg.surgery.verify.tolerance import ROUNDING
from gsurg.surgery.verify.verdict import BrokenPromise
from support.onnx_tools import model

RUNNING_SUM = model("g (float[1,4,T] x) => (float[1,4,T] y) { y = CumSum(x, axis) }", axis=2)
ELSEWHERE = """
import onnxruntime, pickle, sys
session = onnxruntime.InferenceSession(sys.argv[1])
while feeds := pickle.load(sys.stdin.buffer):
    pickle.dump(session.run(None, feeds), sys.stdout.buffer)
    sys.stdout.flush()
"""


class InPieces(Drive):
    def run(self, call, inputs):
        state, pieces = np.zeros((1, 4, 1), np.float32), []
        for start in range(0, max(inputs["x"].shape[2], 1), 5):
            outputs = call({"x": inputs["x"][..., start : start + 5], "total": state})
            state = outputs["next_total"]
            pieces.append(outputs["y"])
        return {"y": np.concatenate(pieces, 2)}


def check_against_running_sum(candidate, **subject):
    with Scratch() as scratch:
        reference = Subject(load_program(RUNNING_SUM, scratch))
        sampler = Sampler(reference.program)
        check = Check(reference, Subject(load_program(candidate, scratch), **subject))
        cases = sampler.cases(reference.program)
        check.judge_all(cases, [check.run(case).outputs for case in cases], ROUNDING)
        check.explore(sampler.explorer(reference.program, reference.run, cases), ROUNDING)
        return check.verdict


def streaming(carry):
    return model(
        f"""g (float[1,4,T] x, float[1,4,1] total) => (float[1,4,T] y, float[1,4,1] next_total) {{
            c = CumSum(x, axis)  y = Add(c, total)  s = ReduceSum(x, axes)  next_total = {carry} }}""",
        axis=2,
        axes=[2],
    )


def test_a_graph_that_is_driven_in_a_loop():
    assert len(check_against_running_sum(streaming("Add(s, total)"), drive=InPieces()).further) > 5
    with pytest.raises(BrokenPromise, match="T=12"):
        check_against_running_sum(streaming("Identity(s)"), drive=InPieces())


@pytest.mark.slow
def test_a_runtime_in_another_process():
    class Elsewhere:
        name, is_literal, is_in_process = "elsewhere", False, False

        def load(self, file):
            self.process = subprocess.Popen([sys.executable, "-c", ELSEWHERE, file.path], stdin=-1, stdout=-1)

            def run(feeds):
                pickle.dump(dict(feeds), self.process.stdin)
                self.process.stdin.flush()
                return dict(zip(file.outputs, pickle.load(self.process.stdout), strict=True))

            return run

    runtime = Elsewhere()
    try:
        assert check_against_running_sum(RUNNING_SUM, runtime=runtime).previous[0].snr == 300
    finally:
        runtime.process.communicate(pickle.dumps(None))


@pytest.mark.parametrize(
    ("inputs", "outputs", "links"),
    [
        ("input state", "output stateN", {"stateN": "state"}),
        ("x h0 c0", "y hn cn", {"hn": "h0", "cn": "c0"}),
        (
            "x cache_in_0 cache_in_1",
            "y cache_out_1 cache_out_0",
            {"cache_out_0": "cache_in_0", "cache_out_1": "cache_in_1"},
        ),
        ("x state", "next", {"next": "state"}),
        ("x speaker", "y", {}),
        ("input", "output", {}),
    ],
)
def test_state_is_found_where_names_make_it_plain(inputs, outputs, links):
    feeds, results = (
        {name: np.zeros((1, 8), np.float32) for name in side.split()} for side in (inputs, outputs)
    )
    assert find_state(feeds, results) == links

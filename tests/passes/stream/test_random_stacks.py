"""Random stacks of layers, at random lengths and piece sizes, against onnxruntime on the offline graph.

`GSURG_TEST_SEEDS` multiplies the number of stacks.
"""

import json
import os

import numpy as np
import pytest

import gsurg
from gsurg.passes.stream import head_start
from support.onnx_tools import noise, session
from support.streaming import Stack, assert_same, joined, pushed, streamed

pytestmark = pytest.mark.slow
STACKS = 40 * int(os.environ.get("GSURG_TEST_SEEDS", 1))
LONG = {"x": noise(1, Stack.CHANNELS, 200)}


@pytest.mark.parametrize("seed", range(STACKS))
def test_the_pieces_of_a_random_stack_equal_the_whole(seed, tmp_path, monkeypatch):
    stack = Stack(seed)
    source, options = stack.model(stack.number(1, 5)), ""
    if seed % 3 == 1:  # as on a large model
        monkeypatch.setattr(head_start, "FEWEST_STEPS", 1)
        monkeypatch.setattr(head_start, "LEAST_WORK_PER_ELEMENT", 0)
    if seed % 3 == 2:
        gsurg.apply(source, "stream", tmp_path / "free.onnx", verify=False, inputs=LONG)
        [port] = json.loads((tmp_path / "free.meta.json").read_text())["host"]["stream"]["inputs"]
        options = f":piece={port['stride'] * stack.number(1, 4)}"
    model, _ = streamed(source, tmp_path, f"stream{options}", verify=False, inputs=LONG)
    plan = json.loads((tmp_path / "streamed.meta.json").read_text())["host"]["stream"]
    assert plan["first"] is None

    offline, compared = session(source), 0
    for length in [*range(plan["inputs"][0]["shortest"], 12), *stack.random.integers(12, 150, 4), 200]:
        feeds = {"x": noise(stack.number(1, 2), Stack.CHANNELS, length, seed=length)}
        try:
            expected = offline(feeds)["y"]
        except Exception:  # too short for the offline graph
            continue
        if length and expected.size and length >= plan["inputs"][0]["shortest"]:
            sizes = [stack.pick(1, 2, 5), *stack.random.integers(0, 9, 3)]
            assert_same(expected, joined(pushed(model, feeds, {"x": 2}, sizes), "y"))
            assert_same(expected, model(feeds)["y"])
            compared += 1
    assert compared


@pytest.mark.parametrize("seed", range(10))
def test_the_receptive_field_covers_all_that_an_output_depends_on(seed):
    stack = Stack(seed)
    stack.recurrent = stack.running_sum = stack.joined = stack.pad = stack.same_convolution
    source = stack.model(3)
    figures = gsurg.apply(source, "stream", verify=False, inputs=LONG).report["stages"][1]["figures"]
    [given], [result] = figures["inputs"], figures["outputs"]
    run, x, step = (
        session(source),
        noise(1, 2, 60 * max(given["stride"], 10)),
        30 * max(10 // given["stride"], 1),
    )
    frames = slice(step * result["stride"], (step + 1) * result["stride"])
    expected, last = run({"x": x})["y"][..., frames], (step + 1) * given["stride"] + given["look_ahead"]
    first = step * given["stride"] - given["receptive_field"] - given["stride"] * 10
    changed = np.where((np.arange(x.shape[2]) >= first) & (np.arange(x.shape[2]) < last), x, np.float32(9))
    assert_same(expected, run({"x": changed})["y"][..., frames])

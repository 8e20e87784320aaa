"""Draws docs/inspector.svg: Piper against a copy with one weight off by 2%, after the key `d`.

python docs/screenshot.py
"""

import asyncio
import re
import tempfile
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

from gsurg.inspect.app.inspector import Inspector
from gsurg.inspect.app.stage_data import StageData
from gsurg.inspect.remote import Remote
from gsurg.inspect.workbench import Workbench, WorkbenchSettings
from gsurg.recipes.draft import Draft
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.samples.settings import SampleSettings

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
NODE = "/flow/flows.6/enc/in_layers.1/Conv"


def write_models(folder: Path) -> list[Path]:
    model, paths = onnx.load(hf_hub_download(*PIPER)), [folder / "piper.onnx", folder / "converted.onnx"]
    onnx.save(model, paths[0])
    name = next(node.input[1] for node in model.graph.node if node.name == NODE)
    weight = next(each for each in model.graph.initializer if each.name == name)
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 1.02, name))
    onnx.save(model, paths[1])
    return paths


async def screenshot(paths: list[Path]) -> str:
    with Remote(
        WorkbenchSettings(paths, SampleSettings.of({"dims": {"phonemes": 60, "batch_size": 1}}))
    ) as remote:
        stages = remote.call(Workbench.snapshots, progress=lambda *_: None)
        app = Inspector(StageData(stages, remote), lambda: Draft.of(paths[-1], stages, RunSettings(), None))
        async with app.run_test(size=(140, 42)) as pilot:
            await app.workers.wait_for_complete()
            await pilot.press("d")
            await pilot.pause(0.5)
            return app.export_screenshot(title="gsurg inspect piper.onnx converted.onnx")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        svg = asyncio.run(screenshot(write_models(Path(folder))))
    without_web_fonts = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    Path(__file__).with_name("inspector.svg").write_text(
        re.sub(r"\n\s+", "\n", without_web_fonts), encoding="utf-8"
    )

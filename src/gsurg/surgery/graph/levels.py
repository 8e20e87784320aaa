"""The levels that a model can be at, and the file suffix of each."""

from typing import Literal

Level = Literal["onnx", "aten", "edge", "pte"]

OUTPUT_LEVELS: dict[str, Level] = {".onnx": "onnx", ".pt2": "aten", ".pte": "pte"}

"""The graphs in tests/cases. Each shows a kind of fault, and its comments say what is right."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

FOLDER = Path(__file__).parents[1] / "cases"


@dataclass
class Case:
    path: Path
    model: onnx.ModelProto
    inputs: dict
    outputs: dict | None


def _comments(path):
    return dict(re.findall(r"^# (\w+): (.*)$", path.read_text(), re.MULTILINE))


def names(pass_name):
    return sorted(path.stem for path in FOLDER.glob("*.onnxtxt") if _comments(path)["pass"] == pass_name)


def load(name):
    path = FOLDER / f"{name}.onnxtxt"
    model, comments = onnx.parser.parse_model(path.read_text()), _comments(path)

    def arrays(key, ports):
        values, found = json.loads(comments[key]), {}
        for port in (port for port in ports if port.name in values):
            kind = port.type.tensor_type
            array = np.array(values[port.name], onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
            found[port.name] = (
                array if array.size else array.reshape([dim.dim_value for dim in kind.shape.dim])
            )
        return found

    outputs = arrays("outputs", model.graph.output) if "outputs" in comments else None
    return Case(path, model, arrays("inputs", model.graph.input) if "inputs" in comments else None, outputs)

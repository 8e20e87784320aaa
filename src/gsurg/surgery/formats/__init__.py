"""The only code that loads, saves or executes models. Each format implements `program.Program`."""

import os
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import InputError
from gsurg.surgery.formats.program import Program
from gsurg.surgery.scratch import Scratch

OUTPUT_SUFFIXES = (".onnx",)
_TORCH_SUFFIXES = (".pt2", ".pte", ".pt", ".pth", ".safetensors")


def load(source: Any, scratch: Scratch) -> Program:
    """A model file, or a private copy of a model in memory. Running it may keep files in `scratch`."""
    from gsurg.surgery.formats.onnx.program import OnnxProgram

    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.suffix.lower() in _TORCH_SUFFIXES:
            raise InputError(f"{path}: this version of gsurg reads ONNX models only. Export it to ONNX.")
        return OnnxProgram.from_file(path, scratch)
    return OnnxProgram.from_memory(source, scratch)

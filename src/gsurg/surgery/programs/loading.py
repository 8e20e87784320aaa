"""Opens a model file, or takes a model in memory, as a program of the right level."""

import os
import sys
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import InputError
from gsurg.surgery.extras import require
from gsurg.surgery.programs.program import Program
from gsurg.surgery.storage.scratch import Scratch

_CHECKPOINTS = (".pt", ".pth", ".safetensors", ".ckpt", ".bin")


def load_program(source: Any, scratch: Scratch, *, trust_pt2: bool = False) -> Program:
    """Open a model file, or copy a model in memory. Running it may keep files in `scratch`."""
    if isinstance(source, str | os.PathLike):
        return _load_file(Path(source), scratch, trust_pt2)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.export.ExportedProgram):
        from gsurg.surgery.programs.aten import AtenProgram

        return AtenProgram.from_memory(source, scratch)
    if torch is not None and isinstance(source, torch.nn.Module):
        raise InputError("a torch module has no graph yet. Give it to gsurg.export first.")
    from gsurg.surgery.programs.onnx import OnnxProgram

    return OnnxProgram.from_memory(source, scratch)


def _load_file(path: Path, scratch: Scratch, trust_pt2: bool) -> Program:
    suffix = path.suffix.lower()
    if suffix in _CHECKPOINTS:
        raise InputError(
            f"{path} is a checkpoint, which holds no graph. "
            "Load it in a function of yours, and run `gsurg export file.py:function`."
        )
    if suffix == ".pt2":
        require("torch", f"reading {path}")
        from gsurg.surgery.programs.aten import AtenProgram

        return AtenProgram.from_file(path, scratch, trusted=trust_pt2)
    if suffix == ".edge":
        require("executorch", f"reading {path}")
        from gsurg.surgery.programs.aten import EdgeProgram

        return EdgeProgram.from_file(path, scratch, trusted=trust_pt2)
    if suffix == ".pte":
        require("executorch", f"reading {path}")
        from gsurg.surgery.programs.pte import PteProgram

        return PteProgram.from_file(path)
    from gsurg.surgery.programs.onnx import OnnxProgram

    return OnnxProgram.from_file(path, scratch)

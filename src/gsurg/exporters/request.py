"""What to export, and how. It is checked before torch is imported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gsurg.exporters.specs import Inputs
from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.storage import publish

_EXPORTERS = ("dynamo", "legacy")
_DTYPES = ("float32", "float16", "bfloat16")
_USUAL_OPSETS = range(7, 26)
"""Every onnx that gsurg works with has these, which spares importing it."""


@dataclass(frozen=True)
class Request:
    specs: Sequence[str] = ()
    module: str | None = None
    call: str | Callable[..., Any] | None = None
    output_names: Sequence[str] = ()
    kv_cache: bool = False
    dtype: str | None = None
    opset: int | None = None
    exporter: str = "dynamo"
    trust_remote_code: bool = False

    def check(self, output: Path | None) -> None:
        suffix = output.suffix.lower() if output else None
        if output is not None and suffix not in (".pt2", ".onnx"):
            raise InputError(
                f"-o {output}: export writes .pt2 or .onnx. `gsurg apply` takes a .pt2 on to .pte."
            )
        if output is not None:
            publish.check_output(output, [])
        if self.exporter not in _EXPORTERS:
            raise InputError(f"there is no exporter {self.exporter!r}. {suggest(self.exporter, _EXPORTERS)}")
        if self.dtype is not None and self.dtype not in _DTYPES:
            raise InputError(f"there is no dtype {self.dtype!r}. {suggest(self.dtype, _DTYPES)}")
        if suffix == ".pt2" and (self.opset is not None or self.exporter == "legacy"):
            raise InputError("--opset and --exporter are for ONNX. Leave them out, or write to a .onnx file.")
        if self.opset is not None and self.opset not in _USUAL_OPSETS:
            from onnx.defs import onnx_opset_version

            if not _USUAL_OPSETS.start <= self.opset <= onnx_opset_version():
                raise InputError(f"--opset {self.opset}: choose from 7 to {onnx_opset_version()}.")
        if self.kv_cache and self.call is not None:
            raise InputError("--kv-cache and --call each say how to call the model. Keep one.")
        for spec in self.specs:
            Inputs().add(spec)

"""What to export, and how. The settings are checked before torch is imported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.levels import OUTPUT_LEVELS
from gsurg.surgery.run.protocol import DEFAULT_OPSET
from gsurg.surgery.settings import SettingsGroup, setting

# Every onnx that gsurg works with has these, so only a higher opset needs it imported.
_USUAL_OPSETS = range(7, 26)


@dataclass(frozen=True)
class ExportSettings(SettingsGroup):
    """Each is a flag of `gsurg export` and a key of a recipe's `export`. Give `gsurg.export` a keyword too."""

    module: str | None = setting("--module", str, "The module inside a torch model.", metavar="A.B")
    call: str | Callable[..., Any] | None = setting(
        "--call",
        str,
        "Methods to call, as in 'encode(x).latent_dist.mode()', or a function of the model and its inputs.",
        metavar="CHAIN|FILE.py:NAME",
    )
    specs: Sequence[str] = setting(
        "--input",
        str,
        "An input, as in 'latent=f32[1,T=8..1000,64]'; repeats.",
        metavar="NAME=TYPE[SIZES]",
        repeats=True,
    )
    output_names: Sequence[str] = setting(
        "--output-name", str, "A name for each output in turn; repeats.", metavar="NAME", repeats=True
    )
    kv_cache: bool = setting(
        "--kv-cache", bool, "Export a language model with its cache as inputs and outputs."
    )
    dtype: str | None = setting(
        "--dtype",
        str,
        "Load the weights as this type.  [default: as stored]",
        choices=("float32", "float16", "bfloat16"),
    )
    opset: int | None = setting("--opset", int, f"The ONNX opset, exactly.  [default: {DEFAULT_OPSET}]")
    exporter: str = setting(
        "--exporter",
        str,
        "Which of torch's ONNX exporters to use; dynamo falls back to legacy.  [default: dynamo]",
        choices=("dynamo", "legacy"),
        default="dynamo",
    )
    trust_remote_code: bool = setting("--trust-remote-code", bool, "Run the code that an hf: model brings.")

    def check(self, output: Path | None) -> None:
        """Raise InputError if a setting is wrong, or does not go with another or with `output`."""
        from gsurg.exporters.specs import InputSpecs
        from gsurg.surgery.storage import publish

        suffix = output.suffix.lower() if output else None
        if output is not None and suffix not in OUTPUT_LEVELS:
            raise InputError(f"-o {output}: export writes .pt2, .onnx or .pte. Use one of those.")
        if output is not None:
            publish.check_output(output, [])
        if suffix in (".pt2", ".pte") and (self.opset is not None or self.exporter == "legacy"):
            raise InputError("--opset and --exporter are for ONNX. Leave them out, or write to a .onnx file.")
        if self.opset is not None and self.opset not in _USUAL_OPSETS:
            from onnx.defs import onnx_opset_version

            if not _USUAL_OPSETS.start <= self.opset <= onnx_opset_version():
                raise InputError(f"--opset {self.opset}: choose from 7 to {onnx_opset_version()}.")
        if self.kv_cache and self.call is not None:
            raise InputError("--kv-cache and --call each say how to call the model. Keep one.")
        for spec in self.specs:
            if not isinstance(spec, str):
                kind = type(spec).__name__
                raise InputError(
                    f'a spec is a text such as "x=f32[1,T]", not a {kind}. Pass examples as inputs=.'
                )
            InputSpecs().add(spec)

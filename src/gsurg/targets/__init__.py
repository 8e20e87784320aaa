"""Deployment targets: what in a model would fail or fall back on each, and the pass that fixes it.

`target` is what the runner talks to, and `check` serves `gsurg check`. The findings come from `onnx_model`,
which reads the installed onnxruntime and the files in `tables/`, and from `torch_program`. `running` runs a
file on the target itself. May import `surgery`, and names passes only as text.
"""

from pathlib import Path

from gsurg.surgery.errors import InputError, suggest

SUFFIXES = dict.fromkeys(("cpu", "web", "webgpu", "openvino", "tensorrt", "qnn"), ".onnx") | {
    "xnnpack": ".pte"
}
"""Each target, with the kind of file that it runs."""


def known(name: str) -> str:
    if name not in SUFFIXES:
        raise InputError(f"there is no target {name!r}. {suggest(name, SUFFIXES)}")
    return name


def check_output(name: str, output: Path | None) -> None:
    suffix = SUFFIXES[known(name)]
    if output is not None and output.suffix.lower() != suffix:
        problem = f"the target {name} runs {suffix} files, so the output cannot be {output}"
        raise InputError(f"{problem}. Change either.")

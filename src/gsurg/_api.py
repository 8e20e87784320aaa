"""`gsurg.apply` and `gsurg.export`, and the one way from a user's request to a job."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gsurg import catalog
from gsurg.exporters.run import run as run_export
from gsurg.exporters.settings import ExportSettings
from gsurg.host import Steps
from gsurg.surgery.run import runner
from gsurg.surgery.run.job import Job, Target
from gsurg.surgery.run.protocol import Call
from gsurg.surgery.run.report import Silent
from gsurg.surgery.run.settings import RunSettings


@dataclass(frozen=True)
class Result:
    """What `apply` and `export` return."""

    model: Any
    """An ONNX result is an `onnx.ModelProto` if one was given, and otherwise an `onnx_ir.Model`. A torch
    program is an `ExportedProgram`, and a `.pte` is its bytes."""
    report: dict[str, Any]
    """What `gsurg apply --json` prints."""
    steps: Steps
    """The host steps, as `gsurg.host.load` gives them from the meta file."""


def apply(
    model: Any,
    passes: Any = (),
    output: str | os.PathLike[str] | None = None,
    inputs: Any = None,
    verify: bool = True,
    *,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    sample_rate: int | None = None,
    channel: int | None = None,
    external_data: bool = False,
    run_dir: str | os.PathLike[str] | None = None,
    keep_stages: bool = False,
    save_inputs: str | os.PathLike[str] | None = None,
    trust_pt2: bool = False,
    target: str | None = None,
    provider: str | Sequence[str] = (),
    set: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    window: int | tuple[int, int] | None = None,
    audio_scale: float | None = None,
    run: bool = False,
) -> Result:
    """Run passes on a model, checking each.

    Args:
        model: A path, an `onnx.ModelProto`, an `onnx_ir.Model` or an `ExportedProgram`. It is not changed.
        passes: In order: `"name:key=value"`, `{"name": ..., "key": value}`, a `Pass`, or a function.
        output: Where to write the model, with its meta file and run folder. None writes no model.
        inputs: A path as for `--inputs`, a dict of arrays by name, or a list of those. None makes some up.
        verify: False skips the numeric checks.
        dims: Sizes or `(low, high)` ranges for made-up inputs, by the dimension's name.
        sample_rate: The rate that the model takes, for audio inputs.
        channel: The one channel to take from audio inputs.
        external_data: Write the weights to a data file even if they would fit into the model's.
        run_dir: Where to write the run folder.
        keep_stages: Put each stage's model into the run folder.
        save_inputs: A folder for `inputs` as the final graph takes them, as `.npy` files.
        trust_pt2: Load a `.pt2` file even if that runs code from it.
        target: `"cpu"`, `"web"`, `"webgpu"`, `"openvino"`, `"tensorrt"`, `"qnn"` or `"xnnpack"`. Adds the
            lossless passes that it needs.
        provider: The onnxruntime provider to check the result on, or several in order of preference.
        set: The value that an input has in every sample, by its name.
        state: For each output that is fed back on the next step, the input that takes it.
        window: The size, or `(size, hop)`, of the windows that audio inputs are cut into.
        audio_scale: What to multiply audio inputs by.
        run: Run the result on the target's own runtime.

    Raises:
        InputError: for bad usage or bad input.
        CheckError: when a check fails, or a pass finds nothing to remove.
    """
    job = make_job(model, _calls(passes), output, RunSettings.of(locals()), target)
    result, report, steps = runner.run(job, Silent())
    return Result(result, report.to_json(), steps)


def export(
    model: Any,
    specs: str | Sequence[str] = (),
    output: str | os.PathLike[str] | None = None,
    inputs: Any = None,
    verify: bool = True,
    *,
    module: str | None = None,
    call: str | Callable[..., Any] | None = None,
    output_names: Sequence[str] = (),
    kv_cache: bool = False,
    dtype: str | None = None,
    opset: int | None = None,
    exporter: str = "dynamo",
    trust_remote_code: bool = False,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    sample_rate: int | None = None,
    channel: int | None = None,
    external_data: bool = False,
    run_dir: str | os.PathLike[str] | None = None,
    provider: str | Sequence[str] = (),
    set: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    window: int | tuple[int, int] | None = None,
    audio_scale: float | None = None,
    passes: Any = (),
    target: str | None = None,
    run: bool = False,
) -> Result:
    """Export a torch model and check it against eager torch. With no passes and no target, the graph is left raw.

    Args:
        model: A module, a function that returns one, `"file.py:name"`, `"package.module:name"` or
            `"hf:REPO"`. A module is left as it was.
        specs: The inputs, each as in `"latent=f32[1,T=8..1000,64]"`.
        output: A `.pt2`, `.onnx` or `.pte` file. With None, `target`, `opset` or `exporter` sets the format.
        inputs: Samples, as for `apply`. Without `specs` they also give the inputs' names, types and shapes.
        module: The path of a module inside the model.
        call: A chain such as `"encode(x).latent_dist.mode()"`, or a function of the model and its inputs.
        output_names: A name for each output.
        kv_cache: Export a transformers decoder with its cache as plain inputs and outputs.
        dtype: Load the weights as `"float32"`, `"float16"` or `"bfloat16"`.
        opset: The ONNX opset, exactly.
        exporter: For ONNX: `"legacy"`, or `"dynamo"`, which falls back to that where it fails.
        trust_remote_code: Run the code that an `hf:` model brings.
        dims: `(low, high)` ranges, or sizes to trace at, by the dimension's name.

    The other arguments, and the errors, are as for `apply`.
    """
    given = locals()
    job = make_job(model, _calls(passes), output, RunSettings.of(given), target, opset)
    result, report, steps = run_export(ExportSettings.of(given), job, Silent())
    return Result(result, report.to_json(), steps)


def make_job(
    model: Any,
    calls: Sequence[Call],
    output: str | os.PathLike[str] | None,
    settings: RunSettings,
    target: str | None = None,
    opset: int | None = None,
) -> Job:
    """Join what the user asked for with the catalog and the targets, which the runner may not import.

    `opset` is for a conversion to ONNX, if the runner adds one.
    """
    path = None if output is None else Path(output)
    is_run = settings.runs_on(target)
    runtime = None if target is None else _target(target, path, is_run)
    return Job(
        model, calls, path, settings, runtime, find=catalog.resolve, conversions=catalog.conversions(opset)
    )


def _calls(passes: Any) -> list[Call]:
    several = isinstance(passes, Iterable) and not isinstance(passes, str | Mapping)
    return [catalog.resolve(each) for each in (passes if several else [passes])]


def _target(name: str, output: Path | None, is_run: bool) -> Target:
    from gsurg.targets import check_output, target

    check_output(name, output)
    return target.Target(name, run=is_run)

"""Runs a file on a target whose runtime is not the installed onnxruntime."""

from collections.abc import Sequence
from typing import Any

from gsurg.surgery.errors import InputError
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.openvino import OpenVino
from gsurg.surgery.runtimes.session import Runtime
from gsurg.surgery.runtimes.web.runtime import WebRuntime
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.verify.metrics import worst
from gsurg.surgery.verify.on_target import TargetCheck
from gsurg.surgery.verify.tolerance import CAPTURE

RUNTIMES: dict[str, tuple[Runtime, ...]] = {
    "web": (WebRuntime(on_gpu=False),),
    "webgpu": (WebRuntime(on_gpu=True), WebRuntime(on_gpu=True, entry="onnxruntime-web/webgpu")),
    "openvino": (OpenVino(),),
}
_MOST_SAMPLES = 8
"""A runtime's faults lie in operators and sizes, so more of the user's sentences would only take longer."""
_GPU_SNR = 55.0
"""A GPU's sine and cosine are coarse, and WGSL allows them an error of 2**-11."""


def runtimes_of(target: str) -> tuple[Runtime, ...]:
    """Return the runtimes that --run uses for a target, ready to run. Raises InputError."""
    if target in ("tensorrt", "qnn"):
        raise InputError(
            f"--run cannot start {target}. Leave it out, and on a machine that has it, give --provider {target}."
        )
    for runtime in (found := RUNTIMES.get(target, ())):
        runtime.prepare()
    return found


def _spread(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Pick a few samples at even distances."""
    step = -(-len(samples) // _MOST_SAMPLES) or 1
    return samples[::step]


def least_snr(target: str) -> float:
    return _GPU_SNR if target == "webgpu" else CAPTURE.min_snr or 0


def run_on(target: str, file: Program, samples: Sequence[Sample]) -> list[dict[str, Any]]:
    """Hold the file on each of the target's runtimes to the file on the CPU. Raises BrokenPromise."""
    runs = []
    for runtime in runtimes_of(target):
        check = TargetCheck(file, runtime, least_snr(target))
        check.run(samples := _spread(samples))
        lowest = worst(check.verdict.previous)
        figures = {
            "snr": lowest and lowest.snr,
            "min_snr": check.tolerance.min_snr,
            "floor_snr": check.verdict.floor_snr,
        }
        runs.append({"runtime": runtime.name, "samples": len(samples), **figures})
    return runs

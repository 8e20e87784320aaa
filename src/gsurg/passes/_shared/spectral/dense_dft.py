"""Decides whether a Fourier transform may be computed with a dense basis instead of the FFT."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Node = TypeVar("Node")

NO_DOUBLE_CONVOLUTION = "it is float64, and onnxruntime has no convolution of that type"
_OVERRIDE = "lower-stft:force=true overrides"
# The largest n_fft at which a dense basis, whose cost is its square, beats the FFT. That is fastest at a power of two.
_LARGEST_POWER_OF_TWO, _LARGEST_OTHER = 1024, 4096
# Each names ONNX's operators, and then ATen's.
_ARCTANGENTS = {"Atan"} | {"angle", "atan", "atan2"}
_ENDS_THE_SPECTRUM = {"Conv", "ConvTranspose", "DFT", "Gemm", "Log", "MatMul", "Shape", "Sqrt"}
_ENDS_THE_SPECTRUM |= {"abs", "conv1d", "conv2d", "istft", "linear", "log", "matmul", "sqrt", "sym_size"}


def objection(
    node: Node, n_fft: int, op: Callable[[Node], str], readers: Callable[[Node], Iterable[Node]]
) -> str | None:
    """Say why this transform should stay an FFT unless the user insists, or return None."""
    if n_fft > (_LARGEST_OTHER if n_fft & (n_fft - 1) else _LARGEST_POWER_OF_TWO):
        return f"at n_fft {n_fft} a dense basis is slower than the FFT; {_OVERRIDE}"
    if _reaches_arctangent(node, op, readers):
        return f"an arctangent reads it, and rounding at DC and Nyquist would flip the phase by 2 pi; {_OVERRIDE}"
    return None


def _reaches_arctangent(
    node: Node, op: Callable[[Node], str], readers: Callable[[Node], Iterable[Node]]
) -> bool:
    pending, seen = [node], {node}
    while pending:
        for reader in readers(pending.pop()):
            if op(reader) in _ARCTANGENTS:
                return True
            if reader not in seen and op(reader) not in _ENDS_THE_SPECTRUM:
                seen.add(reader)
                pending.append(reader)
    return False

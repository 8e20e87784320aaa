"""Passes on complex numbers and the iSTFT."""

from gsurg.passes.builtin import levels
from gsurg.surgery.protocol import Option, Pass

PASSES = (
    Pass(
        "split-complex",
        "Turn every complex tensor into a real and an imaginary one.",
        {"aten": "gsurg.passes.split_complex.aten:run"},
    ),
    Pass(
        "strip-istft",
        "Move a vocoder's iSTFT head to the host.",
        {"onnx": "gsurg.passes.strip_istft.onnx:run"},
        [
            Option(
                "at",
                str,
                "Cut after the last projection, or at the spectrum's real and imaginary parts.",
                default="projection",
                choices=("projection", "spectrum"),
            ),
        ],
        promise="interface",
    ),
    *levels.PASSES,
)

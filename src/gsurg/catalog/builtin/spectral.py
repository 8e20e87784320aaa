"""Passes on complex numbers and the iSTFT."""

from gsurg.surgery.run.protocol import Option, Pass

SPLIT_COMPLEX = Pass(
    "split-complex",
    "Turn every complex tensor into a real and an imaginary one.",
    {"onnx": "gsurg.passes.split_complex.onnx:run", "aten": "gsurg.passes.split_complex.aten:run"},
)
PASSES = (
    SPLIT_COMPLEX,
    Pass(
        "strip-istft",
        "Move a vocoder's iSTFT head to the host.",
        {"onnx": "gsurg.passes.strip_istft.onnx:run", "aten": "gsurg.passes.strip_istft.aten:run"},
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
    Pass(
        "lower-istft",
        "Keep the iSTFT in the graph, as a convolution that every runtime has.",
        {"onnx": "gsurg.passes.lower_istft.onnx:run", "aten": "gsurg.passes.lower_istft.aten:run"},
        [
            Option(
                "form",
                str,
                "A stride-1 convolution and a reshape, or a transposed convolution, which XNNPACK runs slowly.",
                default="polyphase",
                choices=("polyphase", "transposed"),
            ),
        ],
    ),
)

"""Passes that take a program to another level. The runner puts them in where a chain needs them."""

from gsurg.catalog.builtin.spectral import SPLIT_COMPLEX
from gsurg.surgery.run.protocol import DEFAULT_OPSET, Conversion, Option

PASSES = (
    Conversion(
        "to-onnx",
        "Convert a torch program to ONNX.",
        {"aten": "gsurg.passes.to_onnx.aten:run"},
        [Option("opset", int, "The opset, exactly.", default=DEFAULT_OPSET)],
        result="onnx",
        for_complex=SPLIT_COMPLEX,
    ),
    Conversion(
        "to-edge",
        "Fold constants, and convert a torch program to ExecuTorch's edge dialect.",
        {"aten": "gsurg.passes.to_edge.aten:run"},
        [
            Option(
                "max_length",
                int,
                "The longest output, if the model predicts its length. By default it is estimated.",
            )
        ],
        result="edge",
        for_complex=SPLIT_COMPLEX,
    ),
    Conversion(
        "to-pte",
        "Lower an edge program to XNNPACK, and list what stays outside it.",
        {"edge": "gsurg.passes.to_pte:run"},
        result="pte",
        for_complex=SPLIT_COMPLEX,
    ),
)

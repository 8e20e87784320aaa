"""Passes that take a program to another level. The runner puts them in where a chain needs them."""

from gsurg.surgery.run.protocol import DEFAULT_OPSET, Option, Pass

PASSES = (
    Pass(
        "to-onnx",
        "Convert a torch program to ONNX.",
        {"aten": "gsurg.passes.to_onnx:run"},
        [Option("opset", int, "The opset, exactly.", default=DEFAULT_OPSET)],
    ),
    Pass(
        "to-edge",
        "Fold constants, and convert a torch program to ExecuTorch's edge dialect.",
        {"aten": "gsurg.passes.to_edge.aten:run"},
    ),
    Pass(
        "to-pte",
        "Lower an edge program to XNNPACK, and list what stays outside it.",
        {"edge": "gsurg.passes.to_pte:run"},
    ),
)

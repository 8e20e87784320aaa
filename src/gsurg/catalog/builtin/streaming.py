"""The pass that makes a model stream."""

from gsurg.surgery.run.protocol import Option, Pass

PASSES = (
    Pass(
        "stream",
        "Take the time axis in pieces, with the state as plain inputs and outputs.",
        {"onnx": "gsurg.passes.stream.onnx:run"},
        [
            Option(
                "axis", list, "The time axis, as a dimension's name or as `x[2]`. By default it is found."
            ),
            Option(
                "piece", int, "A fixed number of input frames in each piece, which makes every shape static."
            ),
            Option("force", bool, "Stream even if only a small share of the work can.", default=False),
        ],
    ),
)

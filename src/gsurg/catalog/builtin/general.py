"""Passes that clean up a graph, or cut and reshape its interface."""

from gsurg.surgery.run.protocol import Option, Pass, Pinning

_GROWTH = Option(
    "max_growth_mb",
    float,
    "How much larger the folded constants may be than what they replace. Small results may add 64 kB in all.",
    default=0.0,
)

PASSES = (
    Pass(
        "fold",
        "Evaluate what is constant, and remove what is dead.",
        {
            "onnx": "gsurg.passes.fold.onnx:run",
            "aten": "gsurg.passes.fold.aten:run",
            "edge": "gsurg.passes.fold.aten:run",
        },
        [_GROWTH],
    ),
    Pass(
        "optimize",
        "Fold, and make every clean-up that is right at all sizes, with standard operators.",
        {"onnx": "gsurg.passes.optimize:run"},
        [
            _GROWTH,
            Option("inline", bool, "Inline the model's functions, and optimize through them.", default=False),
        ],
    ),
    Pass(
        "simplify",
        "Run onnxsim, and check its result like any other.",
        {"onnx": "gsurg.passes.simplify:run"},
        [Option("skip", list, "The names of onnxsim's optimizers to leave out.")],
    ),
    Pass(
        "extract",
        "Keep one part of the graph, given by its values or by a module's path.",
        {"onnx": "gsurg.passes.extract:run"},
        [
            Option("outputs", list, "The values to end at. By default, the module's or the model's outputs."),
            Option(
                "inputs", list, "The values to start from. By default, the module's or the model's inputs."
            ),
            Option(
                "scope",
                str,
                "A module's path, or its last parts if they are unique. `gsurg info` lists modules.",
            ),
            Option("before", str, "A module, as for scope. The part ends at what that module reads."),
            Option("after", str, "A module, as for scope. The part ends at what that module gives."),
        ],
        promise="interface",
    ),
    Pass(
        "bypass",
        "Take nodes out, and hand their readers the value that went into them.",
        {"onnx": "gsurg.passes.bypass:run"},
        [
            Option("nodes", list, "Names of nodes or operators. `*` matches any text."),
            Option(
                "input",
                int,
                "The input to hand on, from 0. By default, the first that is no constant and fits.",
            ),
            Option("min_snr", float, "The least SNR of any output, in dB.", default=20.0),
        ],
        promise="budget",
    ),
    Pass(
        "rename",
        "Rename inputs and outputs.",
        {"onnx": "gsurg.passes.rename:run"},
        [Option("names", dict, "An input or output and its new name, as in `rename:x=mel,div=audio`.")],
        promise="interface",
    ),
    Pass(
        "set-shape",
        "Pin a dynamic dimension, name it, or free a fixed one.",
        {"onnx": "gsurg.passes.set_shape.onnx:run", "aten": "gsurg.passes.set_shape.aten:run"},
        [
            Option(
                "dims",
                dict,
                "`T=100` pins, `s37=frames` names, `x[1]=T` picks an axis, `x=[1,80,T]` sets them all.",
            ),
            Option(
                "fit",
                bool,
                "Record a host step that pads with zeros or cuts to each pinned size.",
                default=False,
            ),
        ],
        promise="interface",
    ),
    Pinning(
        "set-input",
        "Make an input a constant, and remove the branches that this decides against.",
        {"onnx": "gsurg.passes.set_input.onnx:run", "aten": "gsurg.passes.set_input.aten:run"},
        [
            Option(
                "values",
                dict,
                "An input and its value, as in `sr=16000`, `scales=[0.667,1,0.8]` or `style=a.npy`.",
            )
        ],
        promise="interface",
    ),
    Pass(
        "join",
        "Feed this model's outputs to another's inputs, and make one model of the two.",
        {"onnx": "gsurg.passes.join.onnx:run"},
        [
            Option("other", str, "The model to go on with."),
            Option("pairs", dict, "An output and the input that it feeds, where their names differ."),
        ],
        promise="interface",
        new_inputs=True,
    ),
    Pass(
        "set-opset",
        "Convert to another opset, up or down, or fail and name the operator.",
        {"onnx": "gsurg.passes.set_opset:run"},
        [Option("version", int, "The opset to convert to.")],
    ),
)

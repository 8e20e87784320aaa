"""Passes that change how numbers are stored and computed."""

from gsurg.surgery.run.protocol import Option, Pass

_KEEP = "Operators, nodes or module paths to leave as they are. `*` matches any text."
_LISTENER = (
    Option(
        "max_mel_gap", float, "For audio: the most that its log-mel spectrogram may differ on average, in dB."
    ),
    Option("max_moved", float, "The largest share of durations that may be rounded otherwise, such as 0.02."),
    Option("max_pause_noise", float, "For audio: the most that its pauses may grow louder, in dB."),
    Option("max_flipped", float, "For probabilities: the largest share of decisions that may flip."),
)

PASSES = (
    Pass(
        "fp16",
        "Store and compute in half precision, except where that would harm the result.",
        {"onnx": "gsurg.passes.fp16.onnx:run", "aten": "gsurg.passes.fp16.aten:run"},
        [
            Option(
                "min_snr",
                float,
                "The least SNR of any output, in dB. By default 45, or 3 less than rounding only the weights gives.",
            ),
            Option("keep", list, _KEEP),
            Option(
                "keep_io",
                bool,
                "Set to false for float16 inputs and outputs, where that is safe.",
                default=True,
            ),
            *_LISTENER,
        ],
        promise="budget",
    ),
    Pass(
        "fp32",
        "Widen a float16 or bfloat16 model to float32.",
        {"onnx": "gsurg.passes.fp32.onnx:run", "aten": "gsurg.passes.fp32.aten:run"},
        [Option("keep_io", bool, "Leave the types of inputs and outputs as they are.", default=False)],
        promise="budget",
    ),
    Pass(
        "int4",
        "Store weight matrices in 4 bits, calibrated on real inputs where there are some.",
        {"onnx": "gsurg.passes.int4.onnx:run", "aten": "gsurg.passes.int4.aten:run"},
        [
            Option("bits", int, "Bits for each weight.", default=4, choices=(4, 8)),
            Option(
                "block_size", int, "Weights that share a scale.", default=32, choices=(16, 32, 64, 128, 256)
            ),
            Option("symmetric", bool, "Set to false to give each block a zero point too.", default=True),
            Option(
                "accuracy_level",
                int,
                "The least precision of activations: 1 is float32, 2 float16, 3 bfloat16, 4 int8, 0 unset.",
                default=4,
                choices=(0, 1, 2, 3, 4),
            ),
            Option(
                "method",
                str,
                "auto is gptq with real inputs and search without. rtn is plain rounding.",
                default="auto",
                choices=("auto", "gptq", "search", "rtn"),
            ),
            Option("embeddings", bool, "Pack embedding tables too.", default=False),
            Option(
                "min_snr",
                float,
                "Move the most sensitive matrices to 8 bits until every output has this many dB.",
            ),
            Option(
                "max_mb",
                float,
                "The most megabytes that the model may have. What is left over is spent on 8-bit matrices.",
            ),
            Option("keep", list, _KEEP),
            Option("convolutions", bool, "Store the weights of convolutions in 4 bits too.", default=False),
            *_LISTENER,
        ],
        promise="budget",
    ),
    Pass(
        "int8",
        "Store weights in 8 bits and, with real inputs, compute in integers where that is faster and the budget holds.",
        {"onnx": "gsurg.passes.int8.onnx:run", "aten": "gsurg.passes.int8.aten:run"},
        [
            Option(
                "form",
                str,
                "operators is for onnxruntime on a CPU, qdq for accelerators, and weights computes in float. "
                "auto goes by the target.",
                default="auto",
                choices=("auto", "operators", "qdq", "weights"),
            ),
            Option(
                "activations", int, "Bits for each activation, in the qdq form.", default=8, choices=(8, 16)
            ),
            Option("min_snr", float, "Spare the most sensitive layers until every output has this many dB."),
            Option(
                "max_mb",
                float,
                "The most megabytes that the model may have. The least sensitive weights drop to 4 bits to fit.",
            ),
            Option("keep", list, _KEEP),
            *_LISTENER,
        ],
        promise="budget",
    ),
)

"""Passes for audio encoders and their spectral front ends."""

from gsurg.surgery.run.protocol import Option, Pass

PASSES = (
    Pass(
        "same-padding",
        'Make "same" padding explicit, in the form that the target runs best.',
        {
            "onnx": "gsurg.passes.same_padding.onnx:run",
            "aten": "gsurg.passes.same_padding.aten:run",
            "edge": "gsurg.passes.same_padding.edge:run",
        },
    ),
    Pass(
        "fit-xnnpack",
        "Rewrite splits, means, sums and repeats into forms that stay inside XNNPACK.",
        {"edge": "gsurg.passes.fit_xnnpack:run"},
    ),
    Pass(
        "slice-mean",
        "Make a VAE encoder return its mean, and stop computing the rest.",
        {"onnx": "gsurg.passes.slice_mean.onnx:run", "aten": "gsurg.passes.slice_mean.aten:run"},
        [
            Option(
                "channels", int, "The mean's channels, for a model whose output holds both mean and variance."
            )
        ],
        promise="interface",
    ),
    Pass(
        "lower-stft",
        "Keep the STFT or DFT in the graph, as a convolution or a matrix product.",
        {"onnx": "gsurg.passes.lower_stft.onnx:run", "aten": "gsurg.passes.lower_stft.aten:run"},
        [
            Option(
                "force",
                bool,
                "Lower it even where that is slower, or an arctangent reads the result.",
                default=False,
            )
        ],
    ),
    Pass(
        "strip-stft",
        "Move the spectral front end to the host.",
        {"onnx": "gsurg.passes.strip_stft.onnx:run", "aten": "gsurg.passes.strip_stft.aten:run"},
        [
            Option(
                "at",
                str,
                "The last step to move to the host, if the graph has it.",
                default="log-mel",
                choices=("spectrum", "mel", "log-mel"),
            )
        ],
        promise="interface",
    ),
    Pass(
        "strip-norm",
        "Move the normalisation of an input to the host.",
        {"onnx": "gsurg.passes.strip_norm.onnx:run", "aten": "gsurg.passes.strip_norm.aten:run"},
        promise="interface",
    ),
    Pass(
        "add-mel",
        "Put a mel front end before a graph that takes features.",
        {"onnx": "gsurg.passes.add_mel.onnx:run", "aten": "gsurg.passes.add_mel.aten:run"},
        [
            Option(
                "preset",
                str,
                "A toolkit's settings instead of torchaudio's defaults.",
                choices=("whisper", "kaldi", "nemo"),
            ),
            Option("input", str, "The input that takes features, if several could."),
            Option("sample_rate", int, "The audio's rate. By default, the model's metadata says."),
            Option("n_fft", int, "The frame's size; 400 by default."),
            Option("win_length", int, "The window's size; n_fft by default."),
            Option("hop_length", int, "The step between frames; half the window by default."),
            Option(
                "window",
                str,
                "The window function, which is periodic; hann by default.",
                choices=("hann", "hamming", "blackman", "povey", "rectangular"),
            ),
            Option("center", bool, "Centre the frames by reflection; true by default."),
            Option("power", float, "2 for power, the default, or 1 for magnitude."),
            Option("n_mels", int, "The number of bands. By default, the input's shape says."),
            Option("f_min", float, "The lowest frequency; 0 by default."),
            Option("f_max", float, "The highest frequency; half the rate by default."),
            Option("mel_scale", str, "The formula for mels; htk by default.", choices=("htk", "slaney")),
            Option(
                "norm",
                str,
                "slaney gives each band the same area; none by default.",
                choices=("none", "slaney"),
            ),
            Option(
                "log",
                str,
                "Which logarithm to take of the bands; none by default.",
                choices=("none", "log", "log10", "db"),
            ),
            Option("floor", float, "The least value before the logarithm; 1e-10 by default."),
            Option("top_db", float, "Clip values that lie more than this many dB below the peak."),
            Option(
                "top_db_over",
                str,
                "The peak for top_db: each clip's, the default, or the whole batch's as in torchaudio.",
                choices=("clip", "batch"),
            ),
            Option("remove_dc", bool, "Take each clip's mean off first, or with preset=kaldi each frame's."),
            Option(
                "preemphasis", float, "Take this share of the sample before off each sample; 0 by default."
            ),
            Option(
                "normalize",
                str,
                "Take each band's mean over time off, or also divide by its deviation; none by default.",
                choices=("none", "mean", "deviation"),
            ),
            Option("scale", float, "A factor for the result."),
            Option("offset", float, "A number to add after that."),
        ],
        promise="interface",
        new_inputs=True,
    ),
)

"""Piper offline, in overlapped chunks and after `stream`: time to first audio, total time and accuracy.

python benchmarks/streaming.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from voices import SENTENCES, session, voices

import gsurg
from support.onnx_tools import snr

SECONDS, ROUNDS, HOP = 7, 15, 256
DECODER_INPUT = "/Mul_7_output_0"
CHUNK, CONTEXTS = 45, (4, 10)
"""In frames. Piper's own streaming script takes chunks of 45, with 10 more on either side."""


def sentence(voice, offline):
    """Cut the test sentences to about SECONDS of speech. Without noise, every way of running gives the same."""
    codes = voice.codes(" ".join(SENTENCES["calibration"].values()))

    def feeds(count):
        return voice.feeds(codes[:count]) | {"scales": np.array([0, 1, 0], np.float32)}

    return feeds(round(300 * SECONDS * voice.rate / offline.run(None, feeds(300))[0].size))


def overlapped(path, folder, context):
    """Cut the model in front of its decoder, and decode chunks with `context` frames on either side."""
    parts = {
        "front": (["input", "input_lengths", "scales"], [DECODER_INPUT]),
        "back": ([DECODER_INPUT], ["output"]),
    }
    for name, ports in parts.items():
        onnx.utils.extract_model(path, folder / f"{name}.onnx", *ports)
    front, back = (session(str(folder / f"{name}.onnx"), threads=1) for name in parts)

    def generate(feeds):
        [latent] = front.run(None, feeds)
        for start in range(0, latent.shape[2], CHUNK):
            first = max(start - context, 0)
            [audio] = back.run(None, {DECODER_INPUT: latent[:, :, first : start + CHUNK + context]})
            yield audio[..., (start - first) * HOP :][..., : CHUNK * HOP]

    return generate


def timed(generate, feeds):
    started, times, pieces = time.perf_counter(), [], []
    for piece in generate(feeds):
        times.append(time.perf_counter() - started)
        pieces.append(piece)
    return times[0], times[-1], np.concatenate(pieces, -1)


def main(folder):
    voice = voices(None)["piper"]
    offline = session(str(voice.path), threads=1)
    feeds = sentence(voice, offline)
    gsurg.apply(voice.path, "stream", folder / "piper.onnx", inputs=feeds)
    model = gsurg.load(folder / "piper.onnx", threads=1)
    ways = {
        "offline": lambda feeds: offline.run(None, feeds),
        **{f"chunks, {n} frames of context": overlapped(voice.path.resolve(), folder, n) for n in CONTEXTS},
        "stream": lambda feeds: (piece["output"] for piece in model.generate(feeds)),
    }
    # The ways take turns, and each is compared with the offline run of its own round.
    rounds = [{name: timed(generate, feeds) for name, generate in ways.items()} for _ in range(ROUNDS)]
    truth = rounds[0]["offline"][2]
    print(f"{truth.size / voice.rate:.2f} s of speech")
    for name in ways:
        first, total, whole = np.array([(*each[name][:2], each["offline"][1]) for each in rounds]).T
        print(
            f"{name}: first audio {np.median(first) * 1e3:.0f} ms ({np.median(whole / first):.1f} times sooner), "
            f"total {np.median(total / whole):.2f}, {snr(truth, rounds[0][name][2]):.0f} dB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

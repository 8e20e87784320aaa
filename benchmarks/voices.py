"""Real voices, sentences for them, and a measure of how alike two versions sound that shares no code with gsurg."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from support import hub

SENTENCES = json.loads((Path(__file__).parents[1] / "examples/browser/sentences.json").read_bytes())
PIPER, KOKORO = hub.FILES["piper"][0], hub.FILES["kokoro"][0]


@dataclass
class Voice:
    repository: str
    file: str
    rate: int
    durations: str
    """The value that holds the rounded durations."""
    style: np.ndarray | None = None

    @property
    def path(self):
        return hub.download(self.repository, self.file)

    def codes(self, phonemes):
        if self.repository == KOKORO:
            table = json.loads(hub.download(KOKORO, "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
            return [0, *(table[each] for each in phonemes if each in table), 0]
        table = json.loads(hub.download(PIPER, f"{self.file}.json").read_text("utf-8"))["phoneme_id_map"]
        return [code for each in f"^{phonemes}" for code in (*table[each], 0)] + table["$"]

    def feeds(self, codes):
        if self.repository == KOKORO:
            return {"input_ids": np.array([codes]), "style": self.style, "speed": np.ones(1, np.float32)}
        scales = np.array([0.667, 1, 0.8], np.float32)
        return {"input": np.array([codes]), "input_lengths": np.array([len(codes)]), "scales": scales}

    def sentences(self, purpose):
        return [self.feeds(self.codes(phonemes)) for phonemes in SENTENCES[purpose].values()]


def voices(style):
    def piper(file):
        return Voice(PIPER, file, 22_050, "/Ceil_output_0")

    return {
        "piper": piper(hub.FILES["piper"][1]),
        "john": piper("en/en_US/john/medium/en_US-john-medium.onnx"),
        "cori": piper("en/en_GB/cori/high/en_GB-cori-high.onnx"),
        "kokoro": Voice(*hub.FILES["kokoro"], 24_000, "/encoder/Round_output_0", style),
    }


def speak(path, voice, sentences, durations=None):
    """Return the audio and the model's own durations for each sentence. Given `durations` are used in their place."""
    model = onnx.load(path)
    graph = model.graph
    noisy = [node for node in graph.node if node.op_type.startswith("Random")]
    for seed, node in enumerate(noisy):
        kept = [each for each in node.attribute if each.name != "seed"]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute("seed", float(seed))])
    for node in graph.node if durations else ():
        node.input[:] = ["held" if name == voice.durations else name for name in node.input]
    graph.input.extend(
        [helper.make_tensor_value_info("held", onnx.TensorProto.FLOAT, None)] if durations else []
    )
    graph.output.append(onnx.ValueInfoProto(name=voice.durations))
    # The noise advances with each run, and alike in two models whose tensors have the same sizes.
    run = session(model.SerializeToString(), threads=0).run
    results = [
        run(None, feeds | ({"held": durations[index]} if durations else {}))
        for index, feeds in enumerate(sentences)
    ]
    return [each[0].ravel() for each in results], [each[-1] for each in results]


def mel_gap(original, result, rate):
    """The mean distance between 80-band log-mel spectrograms, both floored 60 dB under the original's peak."""
    filters, window = mel_filter_bank(513, 80, 0, rate / 2, rate), window_function(1024)
    first, second = (
        spectrogram(wave, window, 1024, 256, power=2, mel_filters=filters, log_mel="dB")
        for wave in (original, result)
    )
    floor = first.max() - 60
    return float(np.abs(np.maximum(first, floor) - np.maximum(second, floor)).mean())


def judge(path, voice, sentences, original):
    """`original` is what `speak` gave for the float model."""
    audio, durations = speak(path, voice, sentences, original[1])
    gaps = [mel_gap(*pair, voice.rate) for pair in zip(original[0], audio, strict=True)]
    moved = np.concatenate([(a != b).ravel() for a, b in zip(original[1], durations, strict=True)])
    return {"mel_gap": round(float(np.mean(gaps)), 3), "moved": round(float(moved.mean()), 4)}


def speedup(before, after, feeds, rounds=4):
    """Compare CPU time for each second of audio, on one thread. The two take turns, and each one's best counts."""
    runs, best = [session(str(path), threads=1).run for path in (before, after)], [np.inf, np.inf]
    for _ in range(rounds):
        for index, run in enumerate(runs):
            started = time.process_time()
            audio = run(None, feeds)[0]
            best[index] = min(best[index], (time.process_time() - started) / audio.size)
    return round(best[0] / best[1], 2)


def session(model, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options)

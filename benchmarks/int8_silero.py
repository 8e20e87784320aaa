"""`int8` on Silero's voice detector, calibrated on one voice and judged on two others at several levels of noise.

python benchmarks/int8_silero.py
"""

import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import soundfile
import soxr
import voices

import gsurg
from support import wheels

RATE, WINDOW, HOP = 16_000, 576, 512


def recording(name, purpose, noise):
    """Sentences at random levels, with pauses between them."""
    voice, rng = voices.voices(None)[name], np.random.default_rng(0)
    said = (
        soxr.resample(each, voice.rate, RATE)
        for each in voices.speak(voice.path, voice, voice.sentences(purpose))[0]
    )
    audio = np.concatenate([np.pad(each * rng.uniform(0.05, 1), (0, RATE)) for each in said])
    return (audio + rng.normal(0, noise, len(audio))).astype(np.float32)


def decisions(path, audio, **others):
    run, state, found = voices.session(str(path), threads=1).run, np.zeros((2, 1, 128), np.float32), []
    for window in np.lib.stride_tricks.sliding_window_view(audio, WINDOW)[::HOP]:
        probability, state = run(None, {"input": window[None], "state": state, **others})
        found.append(probability.item() > 0.5)
    return np.array(found)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        original, wav, result = wheels.fetch("silero_vad"), Path(folder, "a.wav"), Path(folder, "vad.onnx")
        soundfile.write(wav, recording("piper", "calibration", 0.002), RATE, "FLOAT")
        passes = ["set-input:sr=16000", "int8"]
        gsurg.apply(original, passes, result, inputs=wav, sample_rate=RATE, window=f"{WINDOW},{HOP}")
        clips = [recording(name, "judging", noise) for name in ("john", "cori") for noise in (0, 0.003, 0.03)]
        flipped = np.concatenate(
            [decisions(original, each, sr=np.array(RATE)) != decisions(result, each) for each in clips]
        )
        print(f"{result.stat().st_size / 1e6:.3f} MB; {flipped.sum()} of {len(flipped):,} decisions flipped")

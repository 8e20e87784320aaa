"""Real models from the Hugging Face hub."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

FILES = {
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}


def download(repository, file):
    """Skips the test if the hub is out of reach, except in CI."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the hub is out of reach ({repository}): {type(error).__name__}")


def fetch(name):
    return download(*FILES[name])


def piper_inputs(phonemes, scales=(0.667, 1, 0.8)):
    """The scales are those of the voice's noise, its length, and the noise of its durations."""
    repository, file = FILES["piper"]
    codes = json.loads(download(repository, f"{file}.json").read_text("utf-8"))["phoneme_id_map"]
    row = [code for phoneme in f"^{phonemes}" for code in (*codes[phoneme], 0)] + codes["$"]
    return {"input": np.array([row]), "input_lengths": np.array([len(row)]), "scales": np.float32(scales)}

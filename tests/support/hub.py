"""Real models from the Hugging Face hub."""

import os
from pathlib import Path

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

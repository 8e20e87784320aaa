"""Fetches the Piper voice, and writes the sentences as its inputs: for the recipe to calibrate on, and for the page."""

import json
import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
HERE = Path(__file__).parent
DIST = HERE / "dist"

config = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
sentences = json.loads((HERE / "sentences.json").read_bytes())
scales = [config["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]


def ids(phonemes: str) -> list[int]:
    """Piper takes a start mark, a pad after each symbol, and an end mark."""
    codes = config["phoneme_id_map"]
    return [code for symbol in f"^{phonemes}" for code in codes[symbol] + codes["_"]] + codes["$"]


(DIST / "calibration").mkdir(parents=True, exist_ok=True)
shutil.copyfile(hf_hub_download(REPOSITORY, VOICE), DIST / "original.onnx")
for number, row in enumerate(map(ids, list(sentences["calibration"].values())[::2])):  # half, to be quick
    np.savez(
        DIST / f"calibration/{number}.npz", input=[row], input_lengths=[len(row)], scales=np.float32(scales)
    )

unseen = {text: ids(phonemes) for text, phonemes in sentences["judging"].items()}
for_page = {"sample_rate": config["audio"]["sample_rate"], "scales": scales, "sentences": unseen}
(DIST / "speech.json").write_text(json.dumps(for_page), encoding="utf-8")

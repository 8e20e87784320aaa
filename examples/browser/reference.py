"""What Python makes of one of the page's sentences, without noise: `python reference.py MODEL TEXT` prints JSON."""

import json
import sys
from pathlib import Path

import numpy as np

import gsurg

name, text = sys.argv[1:]
ids = json.loads(Path("dist/speech.json").read_bytes())["sentences"][text]
inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
json.dump(gsurg.load(f"dist/{name}.onnx")(inputs)["output"].ravel().tolist(), sys.stdout)

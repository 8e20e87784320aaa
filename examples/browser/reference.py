"""What Python makes of the page's mel: `python reference.py MODEL`, with JSON in and out."""

import json
import sys

import numpy as np
import onnxruntime

from gsurg import host

name, mel = sys.argv[1], np.array(json.load(sys.stdin), np.float32).reshape(1, 80, -1)
(spec,) = onnxruntime.InferenceSession(f"dist/{name}.onnx").run(["spec"], {"mel": mel})
json.dump(host.load(f"dist/{name}.meta.json").after({"spec": spec})["audio"][0].tolist(), sys.stdout)

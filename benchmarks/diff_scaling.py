"""How `gsurg diff` grows with the number of nodes, between a graph and its optimized self.

python benchmarks/diff_scaling.py
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from scaling import onnx_model

import gsurg

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        a, b = Path(folder, "a.onnx"), Path(folder, "b.onnx")
        for blocks in (30, 300):
            onnx.save(onnx_model(blocks, "features"), a)
            nodes = gsurg.apply(a, ["optimize"], b, verify=False).report["stages"][0]["nodes"]
            before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
            subprocess.run([sys.executable, "-m", "gsurg", "diff", a, b], check=True, capture_output=True)
            print(
                f"{nodes:>7,} nodes  {resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before:6.2f} s"
            )

"""Uses gsurg as on Windows: the main job, a recipe, a suggested command and a crash. `make test-windows` runs it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

VOC = Path(__file__).resolve().parents[2] / "examples" / "voc.onnx"
RECIPE = """[jobs.voc]
model = "my voc.onnx"
passes = ["optimize", "lower-istft"]
output = "dist/voc.onnx"
"""
CRASH = """import faulthandler

def crash(model, context):
    faulthandler._read_null()
"""


def gsurg(command, code=0):
    """Run a command line through the system's shell, and check that it leaves nothing behind."""
    start = f'"{sys.executable}" -c "from gsurg.cli import main; main()"'
    done = subprocess.run(command.replace("gsurg", start, 1), shell=True, capture_output=True, text=True)
    assert done.returncode == code, (command, done.returncode, done.stdout, done.stderr)
    left = [each for pattern in ("*.lock", ".gsurg-tmp-*") for each in Path.cwd().rglob(pattern)]
    assert code == 2 or not [each for each in left if "cache" not in each.parts], left
    print(f"exit {code}: {command}")
    return done


def session():
    shutil.copy(VOC, "my voc.onnx")
    assert "Verified" in gsurg('gsurg apply "my voc.onnx" --pass strip-istft').stdout
    for _ in range(2):  # the second run replaces the first one's files
        gsurg('gsurg apply "my voc.onnx" --pass optimize -o small.onnx')
    Path("gsurg.toml").write_text(RECIPE)
    gsurg("gsurg run --cache-dir cache")
    assert Path("dist/voc.onnx").is_file()
    gsurg(json.loads(gsurg('gsurg check "my voc.onnx" --target tensorrt --json', 1).stdout)["command"])
    assert Path("my voc.tensorrt.onnx").is_file()
    Path("crash.py").write_text(CRASH)
    assert "a runtime crashed" in gsurg('gsurg apply "my voc.onnx" --pass crash.py:crash', 2).stderr


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TMPDIR"] = folder
        try:
            session()
        finally:
            os.chdir(Path.home())

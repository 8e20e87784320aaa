"""Runs gsurg beside its peers on real models, and prints the tables of docs/performance.md.

With --models or --tools it runs that part alone, and takes the other rows from the last run in the folder.
"""

import argparse
import compileall
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from measure import gsurg, measure

HERE = Path(__file__).parent
TITLES = {"minilm": "MiniLM", "piper": "Piper", "kokoro": "Kokoro", "smollm2": "SmolLM2"}
REPEAT_SECONDS, MOST_REPEATS = 5, 3


@dataclass(frozen=True)
class Tool:
    job: str
    title: str
    arguments: str = ""
    """For gsurg, what follows `--pass`. A peer has none, and is the function of its name in peer_tools.py."""


TOOLS = {
    "optimize": Tool("optimize", "gsurg, unverified", "optimize --no-verify"),
    "optimize_verified": Tool("optimize", "gsurg", "optimize"),
    "onnxsim": Tool("optimize", "onnxsim, the command"),
    "onnxsim_call": Tool("optimize", "onnxsim, the function"),
    "onnxslim": Tool("optimize", "OnnxSlim"),
    "onnxscript": Tool("optimize", "onnxscript"),
    "fp16_verified": Tool("fp16", "gsurg", "fp16 --inputs {inputs}"),
    "onnxconverter": Tool("fp16", "onnxconverter-common"),
    "onnxruntime_fp16": Tool("fp16", "onnxruntime"),
    "int4_rtn": Tool("int4", "gsurg `rtn`, unverified", "int4:method=rtn --no-verify"),
    "int4": Tool("int4", "gsurg `search`, unverified", "int4 --no-verify"),
    "int4_verified": Tool("int4", "gsurg `search`", "int4:method=search --inputs {inputs}"),
    "onnxruntime_int4": Tool("int4", "onnxruntime"),
}


class Model:
    """A folder with the model, the one sample that gsurg is given, and another that all results are judged on."""

    def __init__(self, name, root):
        self.folder = root / name
        self.file, self.given, self.test = (self.folder / f for f in ("model.onnx", "given.npz", "test.npz"))
        if not self.test.exists():
            self._fetch(name)

    def _fetch(self, name):
        from real_models import LOADERS

        self.folder.mkdir(parents=True, exist_ok=True)
        if name == "smollm2" and not self.file.exists():
            subprocess.run([sys.executable, HERE.parent / "tests/support/smollm2.py", self.file], check=True)
        source, (given, test, *_), _ = LOADERS[name](self.file if name == "smollm2" else None)
        if source != self.file:
            shutil.copyfile(source, self.file)
        np.savez(self.given, **given)
        np.savez(self.test, **test)

    def source_for(self, job):
        """onnxruntime's quantizer finds no weight behind a Transpose, so every quantizer gets a folded model."""
        if job != "int4":
            return self.file
        if not (folded := self.folder / "folded.onnx").exists():
            command = gsurg("apply", self.file, "--pass", "fold", "--no-verify", "-o", folded)
            subprocess.run(command, check=True, capture_output=True)
        return folded

    def result_of(self, tool):
        return self.folder / tool / "model.onnx"


def run(name, model):
    """The fastest of a few runs, if they are short."""
    tool, target = TOOLS[name], model.result_of(name)
    source = model.source_for(tool.job)
    if tool.arguments:
        arguments = [word.format(inputs=model.given) for word in tool.arguments.split()]
        command = gsurg("apply", source, "--pass", *arguments, "-o", target)
    else:
        command = [sys.executable, HERE / "peer_tools.py", name, source, target]
    runs = []
    while len(runs) < MOST_REPEATS and sum(each["cpu"] for each in runs) < REPEAT_SECONDS:
        shutil.rmtree(target.parent, ignore_errors=True)
        target.parent.mkdir()
        runs.append(measure(*command))
    return min(runs, key=lambda each: each["wall"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build/bench", help="it needs 12 GB")
    parser.add_argument("--no-judge", action="store_true", help="do not run the results")
    options = parser.parse_args()
    sys.path.append(str(HERE.parent / "tests"))
    import peer_results

    compileall.compile_dir(HERE.parent / "src", quiet=1)  # as pip has done for the peers
    stored = options.folder / "results.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for name in options.models:
        model, rows = Model(name, options.folder), results.setdefault(name, {})
        for tool in options.tools:
            rows[tool] = run(tool, model)
            print(name, tool, rows[tool], file=sys.stderr)
            stored.write_text(json.dumps(results, indent=1))
        if not options.no_judge:
            peer_results.judge(model, rows)
            stored.write_text(json.dumps(results, indent=1))
    print(peer_results.markdown(results, TITLES, TOOLS))


if __name__ == "__main__":
    main()

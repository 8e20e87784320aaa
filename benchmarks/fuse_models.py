"""How much faster `fuse` makes real models, on one thread.

python benchmarks/fuse_models.py build FOLDER MODEL [--each]    # writes the contenders
python benchmarks/fuse_models.py time FOLDER MODEL              # under 90 seconds

`--each` adds a contender for each rewrite: with it left out, or, if it is off for a CPU, forced.
The first contender is the baseline. Runs are interleaved, and timed by the CPU time of the process.
"""

import argparse
import random
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

import gsurg

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fuse_subjects import SUBJECTS

SECONDS = 45


def build(subject, folder, each):
    folder.mkdir(parents=True, exist_ok=True)
    source = subject.source(folder)

    def write(name, *passes):
        path = folder / f"{name}{subject.suffix}"
        return gsurg.apply(source, list(passes), path, verify=False).report["stages"]

    if not (baseline := folder / f"0-baseline{subject.suffix}").exists():
        subject.baseline(source, baseline)
    stages = write("1-fused", *subject.before, "fuse", *subject.after)
    made = next(stage["figures"]["rewrites"] for stage in stages if stage["name"] == "fuse")
    print(made)
    options = [f"skip={name}" for name in made] + [f"force={name}" for name in subject.also_try]
    for option in options if each else ():
        write(f"2-{option}", *subject.before, f"fuse:{option}", *subject.after)


def load(path):
    if path.suffix == ".pte":
        import torch
        from executorch.extension.pybindings import portable_lib

        portable_lib._unsafe_reset_threadpool(1)
        program = portable_lib._load_for_executorch(str(path))
        return lambda feeds: program.forward([torch.from_numpy(each) for each in feeds.values()])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda feeds: session.run(None, feeds)


def race(subject, folder):
    runs = {path.stem[2:]: load(path) for path in sorted(folder.glob(f"[0-9]-*{subject.suffix}"))}
    cases = subject.cases()
    for label, feeds in cases.items():
        first = {name: np.asarray(run(feeds)[0], np.float64) for name, run in runs.items()}
        seconds, end = {name: [] for name in runs}, time.perf_counter() + SECONDS / len(cases)
        while len(seconds["baseline"]) < 3 or (time.perf_counter() < end and len(seconds["baseline"]) < 300):
            for name, run in random.sample(list(runs.items()), len(runs)):
                started = time.process_time()
                run(feeds)
                seconds[name].append(time.process_time() - started)
        print(f"{label}, {len(seconds['baseline'])} rounds")
        for name, each in seconds.items():
            speed = statistics.median(np.divide(seconds["baseline"], each))
            agreement = snr(first["baseline"], first[name])
            print(f"  {name:24}{statistics.median(each) * 1e3:10.2f} ms {speed:6.3f}x {agreement:6.0f} dB")


def snr(reference, result):
    if reference.shape != result.shape:
        return -np.inf
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.sum(reference**2) / np.sum((reference - result) ** 2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["build", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=SUBJECTS)
    parser.add_argument("--each", action="store_true")
    given = parser.parse_args()
    if given.step == "build":
        build(SUBJECTS[given.model], given.folder / given.model, given.each)
    else:
        race(SUBJECTS[given.model], given.folder / given.model)

"""Judges what each tool of peers.py wrote, and lays the figures out as Markdown."""

import json
import subprocess
from statistics import geometric_mean

import numpy as np
from measure import gsurg

from gsurg import Error
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.runtimes.onnxruntime import SHIPPED
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.metrics import EXACT_SNR, compare_outputs, spectrogram_snr

OPTIMIZERS = ("onnxsim", "onnxslim", "onnxscript")
COLUMNS = ("Model", "Tool", "Wall s", "CPU s", "Peak MB", "Nodes", "MB", "SNR dB", "Latency")


def judge(model, rows):
    """Adds each result's nodes, size, accuracy and latency to its row, and a row for the input."""
    feeds, runnable = dict(np.load(model.test)), {"input": model.file}
    with Scratch() as scratch:
        original = load_program(model.file, scratch)
        truth = original.session()(feeds)
        rows["input"] = _outline(original)
        for tool, row in rows.items():
            if tool == "input" or "error" in row:
                continue
            with Scratch() as own:
                row |= _accuracy(model.result_of(tool), own, original, feeds, truth)
            if "runs" in row:
                runnable[tool] = model.result_of(tool)
    command = gsurg("bench", *runnable.values(), "--inputs", model.test, "--threads", 1, "--json")
    report = json.loads(subprocess.run([*command, "--no-operators"], check=True, capture_output=True).stdout)
    for tool, found in zip(runnable, report["models"], strict=True):
        rows[tool] |= {"ms": found["latency_ms"]["median"], "speed": found["speed"]}


def _outline(program):
    return {"nodes": program.node_count(), "mb": program.size() / 1e6}


def _accuracy(path, scratch, original, feeds, truth):
    """With the original's noise, and in true half precision."""
    found = {}
    try:
        result = load_program(path, scratch)
        found |= _outline(result)
        result.follow(original)
        result.session(runtime=SHIPPED)(feeds)
        outputs = result.session()(feeds)
    except Error as error:
        return found | {"snr": "does not run", "cause": str(error)}
    snr = min(each.snr for each in compare_outputs("", truth, outputs, {}))
    if snr == -EXACT_SNR:
        return found | {"runs": True, "snr": "not finite, or another length"}
    if snr == EXACT_SNR:
        return found | {"runs": True, "snr": "exact"}
    spectra = (spectrogram_snr(truth[name], outputs[name]) for name in truth)
    spectral = min((each for each in spectra if each is not None), default=None)
    return found | {"runs": True, "snr": f"{snr:.0f}" + ("" if spectral is None else f" ({spectral:.0f})")}


def markdown(results, titles, tools):
    lines = _ratios(results, titles)
    for job in dict.fromkeys(tool.job for tool in tools.values()):
        table = []
        for model in filter(results.get, titles):
            rows = results[model]
            table.append([f"**{titles[model]}**", "input", *_cells(rows.get("input", {}))])
            table += [["", t.title, *_cells(rows[n])] for n, t in tools.items() if t.job == job and n in rows]
        lines += ["", f"### `{job}`", "", *_table(COLUMNS, table)]
    return "\n".join(lines)


def _cells(row):
    formats = {"wall": "{:.1f}", "cpu": "{:.1f}", "peak_mb": "{:,}", "nodes": "{:,}", "mb": "{:.0f}"}
    cells = [text.format(row[key]) if key in row else "" for key, text in formats.items()]
    latency = f"{row['ms']:,.1f} ms" if "ms" in row else ""
    if speed := row.get("speed"):
        latency = f"{1 / speed['median']:.2f}" + ("" if speed["is_clear"] else " ~")
    return [*cells, "writes no model" if "error" in row else row.get("snr", ""), latency]


def _ratios(results, titles):
    """The best peer's figure over gsurg's, so that above 1 gsurg is ahead."""
    models, table = list(filter(results.get, titles)), []
    for title, ours, peers, keys in (
        ("`optimize`, unverified, against the best of the three", "optimize", OPTIMIZERS, "wall cpu peak_mb"),
        (
            "The same, with onnxsim's function as a fourth",
            "optimize",
            [*OPTIMIZERS, "onnxsim_call"],
            "wall cpu",
        ),
        ("`optimize`, verified, against OnnxSlim", "optimize_verified", ["onnxslim"], "wall cpu"),
        ("`fp16`, verified, against onnxruntime", "fp16_verified", ["onnxruntime_fp16"], "wall"),
        ("`int4` with `rtn`, unverified, against onnxruntime", "int4_rtn", ["onnxruntime_int4"], "wall cpu"),
        ("`int4` with `search`, unverified, against onnxruntime", "int4", ["onnxruntime_int4"], "wall cpu"),
    ):
        if not all(tool in results[model] for model in models for tool in (ours, *peers)):
            continue
        for nth, key in enumerate(keys.split()):
            ratios = [
                min(rows[peer][key] for peer in peers if "error" not in rows[peer]) / rows[ours][key]
                for rows in map(results.get, models)
            ]
            figure = {"wall": "wall time", "cpu": "CPU time", "peak_mb": "memory"}[key]
            table.append(
                [
                    "" if nth else title,
                    figure,
                    *(f"{r:.2g}" if r < 1 else f"{r:.1f}" for r in (*ratios, geometric_mean(ratios))),
                ]
            )
    return _table(["Job", "Figure", *map(titles.get, models), "Geometric mean"], table)


def _table(columns, rows):
    return [f"| {' | '.join(row)} |".replace("|  ", "| ") for row in (columns, ["---"] * len(columns), *rows)]

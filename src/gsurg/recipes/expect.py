"""A job's `expect` table: what it may hold, and how the result is tested against it."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gsurg import targets
from gsurg.exporters.specs import TYPES
from gsurg.surgery.errors import suggest
from gsurg.surgery.graph.lineage import flatten
from gsurg.surgery.verify.hearing import LIMIT_KEYS, Heard

if TYPE_CHECKING:
    from gsurg.recipes.text import Key, TomlFile
    from gsurg.surgery.graph.ports import Port
    from gsurg.surgery.programs.program import Program
    from gsurg.surgery.run.report import Stage
    from gsurg.surgery.verify.metrics import Comparison

_NUMERIC = ("min_snr", "min_cosine", "max_error", "warn_error", *LIMIT_KEYS)
_PORT = re.compile(r"\s*([^=]+?)\s*(?:=\s*(\w+)\s*\[(.*)\]\s*)?")


@dataclass(frozen=True)
class Expectation:
    name: str
    status: Literal["passed", "warned", "failed"]
    message: str


def check_table(wanted: dict[str, Any], file: TomlFile, at: Key, output: Path, *, verify: bool) -> None:
    """Raise InputError if the expectations at `at` contradict one another or their job."""
    for key in wanted:
        if key in _NUMERIC and not verify:
            raise file.error(f"{key} needs the checks that verify = false skips. Keep one.", *at, key)
    if wanted.get("warn_error", 0) > wanted.get("max_error", math.inf):
        raise file.error(
            "warn_error lies above max_error, so it would never warn. Swap them.", *at, "warn_error"
        )
    if "opset" in wanted and output.suffix.lower() != ".onnx":
        raise file.error(f"{output} has no opset. Leave it out.", *at, "opset")
    if "target" in wanted:
        with file.blaming(*at, "target"):
            targets.check_output(wanted["target"], output)
    for key in ("inputs", "outputs"):
        for index, text in enumerate(wanted.get(key, ())):
            match = _PORT.fullmatch(text)
            if match is None or (match[2] and TYPES.get(match[2], match[2]) not in TYPES.values()):
                raise file.error(
                    f"{text!r} is neither NAME nor NAME=TYPE[SIZES], as in 'mel=f32[1,80,T]'.",
                    *at,
                    key,
                    index,
                )


def measure(stages: Sequence[Stage], lossy: Sequence[str]) -> dict[str, float] | None:
    """Take the worst of each figure that the run's checks measured against the original.

    The stages from the first lossy one on count as well as the file, since a CPU runs the file's float16 in float32.
    """
    first = next((index for index, stage in enumerate(stages) if stage.name in lossy), -1)
    found = [each for stage in stages[first:] if stage.verdict for each in stage.verdict.original]
    if not found:
        return None
    heard = [stage.verdict.heard.figures() for stage in stages[first:] if stage.verdict]
    return {
        **{name: max(each.get(name, figure) for each in heard) for name, figure in heard[-1].items()},
        "snr": min(each.snr for each in found),
        "cosine": min(map(_cosine, found)),
        "max_error": max(_or_huge(each, each.max_error) for each in found),
        "mean_error": max(_or_huge(each, each.mean_error) for each in found),
        "max_relative": max(_relative(each, each.max_error) for each in found),
        "mean_relative": max(_relative(each, each.mean_error) for each in found),
    }


def _cosine(found: Comparison) -> float:
    """Return the cosine, raised to the least that the SNR implies. Near silence has a high SNR but any cosine."""
    return max(found.cosine, math.sqrt(1 - 10 ** (-found.snr / 10))) if found.snr > 0 else found.cosine


def _or_huge(found: Comparison, error: float) -> float:
    """Return the error, or for a wrong shape or a NaN one that passes no limit. JSON has no infinity."""
    return 1e30 if found.problem else error


def _relative(found: Comparison, error: float) -> float:
    """Divide an error by the largest magnitude of the output."""
    return _or_huge(found, error and error / found.max_error * 10 ** (-found.peak_snr / 20))


def test(
    wanted: dict[str, Any], model: Program, size: int, numerics: dict[str, float] | None
) -> list[Expectation]:
    """Test every expectation but `target`, which `test_target` handles."""
    figures = {
        "max_mb": (size / 1e6, "{:.4g} MB"),
        "max_nodes": (model.node_count(), "{:,} nodes"),
        "min_snr": (numerics and numerics["snr"], "SNR {:.1f} dB"),
        "min_cosine": (numerics and numerics["cosine"], "cosine {:.7f}"),
        "max_error": (numerics and numerics["max_error"], "largest error {:.2g}"),
        "warn_error": (numerics and numerics["max_error"], "largest error {:.2g}"),
    }
    checks = []
    for key, limit in wanted.items():
        if key in figures:
            value, form = figures[key]
            is_floor = key.startswith("min")
            holds = value >= limit if is_floor else value <= limit
            message = f"{form.format(value)}; wanted at {'least' if is_floor else 'most'} {limit:g}"
            checks.append(_check(key, holds, message, "warned" if key == "warn_error" else "failed"))
        elif key in LIMIT_KEYS:
            checks.append(_heard(key, limit, numerics or {}))
        elif key in ("ops", "no_ops"):
            checks.append(_operators(key, limit, model))
        elif key in ("inputs", "outputs"):
            checks.append(_signature(key, limit, getattr(model.signature(), key)))
        elif key == "opset":
            opset = model.header()["opsets"].get("ai.onnx")
            checks.append(_check(key, opset == limit, f"opset {opset}; wanted {limit}"))
    return checks


def test_target(name: str, model: Program, *, verified: bool) -> Expectation:
    from gsurg.targets.target import Target, summary

    assessment = Target(name).assess(model, verified=verified)
    if failing := assessment.having("fail"):
        return Expectation(
            "target", "failed", f"it would not run on {name}: {'; '.join(map(str, failing[:5]))}"
        )
    slow = assessment.having("fallback")
    message = f"{name}: {assessment.basis()}" + (f"; falls back: {summary(slow)}" if slow else "")
    return Expectation("target", "warned" if slow else "passed", message)


def _check(
    name: str, holds: bool, message: str, otherwise: Literal["warned", "failed"] = "failed"
) -> Expectation:
    return Expectation(name, "passed" if holds else otherwise, message)


def _heard(key: str, limit: float, numerics: dict[str, float]) -> Expectation:
    heard = Heard.of({name: each for name, each in numerics.items() if f"max_{name}" in LIMIT_KEYS})
    problems = heard.over(Heard.limits({key: limit}))
    return _check(key, not problems, problems[0] if problems else f"{heard}; wanted {key}={limit:g}")


def _operators(key: str, patterns: Sequence[str], model: Program) -> Expectation:
    present = Counter(row.op for row in flatten(model.rows()))
    counts = {
        pattern: sum(
            n for op, n in present.items() if _matches(op, pattern) or _matches(op.split("::")[-1], pattern)
        )
        for pattern in patterns
    }
    if model.level == "onnx":  # a misspelt name would always be absent
        from gsurg.surgery.runtimes.providers import operator_names

        for name in (each for each in patterns if each.isidentifier() and not counts[each]):
            if name not in operator_names():
                return Expectation(
                    key, "failed", f"there is no operator {name!r}. {suggest(name, operator_names())}"
                )
    holds = all(bool(count) == (key == "ops") for count in counts.values())
    return _check(key, holds, ", ".join(f"{count or 'no'} {pattern}" for pattern, count in counts.items()))


def _signature(key: str, texts: Sequence[str], ports: Sequence[Port]) -> Expectation:
    """Test that each wanted text describes a port, and that no port is left over."""
    unmatched = [text for text in texts if not any(_fits(port, text) for port in ports)]
    extra = [port for port in ports if not any(_fits(port, text) for text in texts)]
    shown = [f"{port.name}={port}" for port in extra or ports]
    message = ", ".join(shown[:4]) + (f" and {len(shown) - 4} more" if len(shown) > 4 else "")
    if unmatched or extra:
        return Expectation(
            key, "failed", f"it has {message}; wanted {', '.join(unmatched) or 'only ' + ', '.join(texts)}"
        )
    return Expectation(key, "passed", message)


def _fits(port: Port, text: str) -> bool:
    match = _PORT.fullmatch(text)
    assert match is not None
    name, kind, sizes = match.groups()
    if kind is None or not _matches(port.name, name):
        return _matches(port.name, name)
    dims = [each.strip() for each in sizes.split(",") if each.strip()]
    if port.type != TYPES.get(kind, kind) or port.shape is None or len(port.shape) != len(dims):
        return False
    return all(
        wanted == "*" or (int(wanted) == size if wanted.isdecimal() else not isinstance(size, int))
        for wanted, size in zip(dims, port.shape, strict=True)
    )


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)

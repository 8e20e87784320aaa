"""The outcome of a recipe as JSON, as JUnit XML and as Markdown."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import gsurg
from gsurg.inspect.text import as_markdown
from gsurg.recipes.outcome import Outcome
from gsurg.surgery.errors import InputError
from gsurg.surgery.storage.text_file import write_text

FORMAT = "gsurg.recipe-report"
VERSION = 1
Document = dict[str, Any]

_NOT_TEXT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_MARKS = {"passed": "\u2705", "warned": "\u26a0\ufe0f", "failed": "\u274c", "skipped": "\u23ed\ufe0f"}


def document(recipe: Path, outcomes: Sequence[Outcome]) -> Document:
    return {
        "format": FORMAT,
        "version": VERSION,
        "gsurg": gsurg.__version__,
        "ok": all(outcome.status == "passed" for outcome in outcomes),
        "recipe": str(recipe),
        "jobs": [outcome.to_json() for outcome in outcomes],
    }


def check_places(paths: Mapping[str, Path], needed: Sequence[Path]) -> None:
    """Raise InputError if a report cannot be written, or would replace a `needed` file or another report."""
    taken = [os.path.realpath(path) for path in needed]
    for kind, path in paths.items():
        blocked = path.is_dir() or any(parent.is_file() for parent in path.parents)
        if blocked or os.path.realpath(path) in taken:
            cause = "it is a folder, or lies in a file" if blocked else "the recipe needs that file"
            raise InputError(f"the {kind} file cannot be {path}: {cause}. Choose another.")
        taken.append(os.path.realpath(path))


def write(report: Document, paths: Mapping[str, Path]) -> None:
    for kind, path in paths.items():
        # A step summary may hold what earlier commands wrote.
        write_text(path, _FORMS[kind](report), append=str(path) == os.environ.get("GITHUB_STEP_SUMMARY"))


def junit(report: Document) -> str:
    """Write JUnit XML: a suite for each job, with a case for its run and one for each expectation."""
    root = ElementTree.Element("testsuites", name=_text(report["recipe"]))
    for job in report["jobs"]:
        name, seconds = _text(job["name"]), str(job["seconds"])
        suite = ElementTree.SubElement(root, "testsuite", name=name, time=seconds)
        # A failed expectation has a case of its own, and must not count twice.
        only_expectations_failed = job["status"] == "failed" and any(
            each["status"] == "failed" for each in job["checks"]
        )
        run = {
            "name": "run",
            "status": "passed" if only_expectations_failed else job["status"],
            "message": job["error"] or "",
        }
        for each in (run, *job["checks"]):
            title, message = each["name"] if each is run else f"expect.{each['name']}", _text(each["message"])
            time = seconds if each is run else "0"
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=title, time=time)
            if tag := {"failed": "failure", "skipped": "skipped"}.get(each["status"]):
                ElementTree.SubElement(case, tag, message=message.partition("\n")[0]).text = message
            elif each is not run:
                warning = "WARNING: " if each["status"] == "warned" else ""
                ElementTree.SubElement(case, "system-out").text = warning + message
    for element in (root, *root):
        for key, tag in _COUNTS.items():
            element.set(key, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def markdown(report: Document) -> str:
    lines = [f"### gsurg: {_inline(report['recipe'])}", ""]
    lines += [
        "| Job | Result | Output | MB | Nodes | SNR | Cosine | Largest error | Time |",
        "|---|---|---|" + "--:|" * 6,
    ]
    for job in report["jobs"]:
        numerics = job["numerics"] or {}
        is_warned = job["status"] == "passed" and any(each["status"] == "warned" for each in job["checks"])
        status = "warned" if is_warned else job["status"]
        figures = [
            ("{:,.2f}", job["bytes"] and job["bytes"] / 1e6),
            ("{:,}", job["nodes"]),
            ("{:.1f} dB", numerics.get("snr")),
            ("{:.6f}", numerics.get("cosine")),
            ("{:.2g}", numerics.get("max_error")),
            ("cached" if job["cached"] else "{:.1f} s", job["seconds"]),
        ]
        cells = [_inline(job["name"]), f"{_MARKS[status]} {status}", _inline(job["output"])]
        lines.append(
            f"| {' | '.join(cells + ['' if x is None else form.format(x) for form, x in figures])} |"
        )
    for job in (job for job in report["jobs"] if job["checks"] or job["error"]):
        lines += ["", f"#### {_inline(job['name'])}", ""]
        lines += [
            f"- {_MARKS[each['status']]} `{each['name']}`: {_inline(each['message'])}"
            for each in job["checks"]
        ]
        if job["error"]:
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", job["error"]))])
            if job["checks"]:
                lines.append("")
            lines += [f"{fence}text", _text(job["error"]), fence]
    return "\n".join(lines) + "\n\n"


def _text(text: str) -> str:
    """Spell out the control characters, which XML forbids, as Python's escapes."""
    return _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1], text)


def _inline(text: str) -> str:
    return as_markdown(" ".join(text.split()))


_FORMS: dict[str, Callable[[Document], str]] = {
    "report": lambda report: json.dumps(report, indent=2) + "\n",
    "junit": junit,
    "markdown": markdown,
}

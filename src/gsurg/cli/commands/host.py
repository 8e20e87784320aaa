"""`gsurg host`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.surgery.errors import InputError

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal

# Enough for the comment that a generated file starts with.
_HEADER_BYTES = 200


@click.command(short_help="Write a model's host steps as one Python or JavaScript file.")
@click.argument("meta", type=options.PATH)
@click.option(
    "--lang",
    "language",
    type=click.Choice(["python", "js"]),
    help="NumPy alone, or an ES module with no dependency.  [default: by the suffix of -o, or python]",
)
@click.option(
    "-o", "--output", type=options.PATH, help="The file to write.  [default: MODEL_host.py or .mjs]"
)
@reporting
def host(terminal: Terminal, meta: Path, language: str | None, output: Path | None) -> Document:
    """Write the host steps in META, a .meta.json file or the model beside one, as a standalone file."""
    from gsurg.host import MetaError, load, standalone
    from gsurg.host.meta import read
    from gsurg.surgery.graph.levels import OUTPUT_LEVELS
    from gsurg.surgery.storage.meta import meta_path

    meta = meta_path(meta) if meta.suffix.lower() in OUTPUT_LEVELS else meta
    try:
        load(meta)
        document = read(meta)
    except MetaError as error:
        raise InputError(
            str(error).replace(", or pass check_model=False", ".\n").partition("\n")[0]
        ) from error
    language = language or ("js" if output and output.suffix in (".js", ".mjs") else "python")
    stem = re.sub(r"\W", "_", meta.name.removesuffix(".json").removesuffix(".meta"))
    output = output or meta.with_name(f"{stem}_host{standalone.SUFFIXES[language]}")
    _write(output, standalone.source(document, language), standalone.MARK)

    steps = [step["step"] for side in ("before", "after") for step in document["host"][side]]
    functions = ["before", "after", "stream"] if "istft" in steps else ["before", "after"]
    is_streamed = "stream" in document["host"]
    functions += ["generate", "start", "connect"] if is_streamed else []
    terminal.line("Wrote ", (str(output), "bold"), f" with {', '.join(functions)}.")
    if steps:
        terminal.line(f"Host steps: {', '.join(steps)}.")
    elif not is_streamed:
        terminal.line("The model has no host steps, so these functions return what they are given.")
    return {"ok": True, "output": str(output), "lang": language, "steps": steps, "functions": functions}


def _write(output: Path, text: str, mark: str) -> None:
    """Write the file, but never over one that lacks gsurg's `mark` in its first lines."""
    from gsurg.surgery.storage.text_file import write_text

    if output.exists():
        with output.open("rb") as file:
            start = file.read(_HEADER_BYTES)
        if start and mark.encode() not in start:
            raise InputError(f"{output} was not written by `gsurg host`. Move it, or choose another -o.")
    write_text(output, text)

"""`gsurg bench`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.inspect.text import counted, size
from gsurg.surgery.errors import InputError
from gsurg.surgery.samples.settings import SampleSettings

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal

_OPERATORS_SHOWN = 12


@click.command(short_help="Time models side by side.")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=options.PATH)
@options.SAMPLES
@click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="For each model.  [default: the runtime's]"
)
@click.option(
    "--runs", type=click.IntRange(min=1), metavar="N", help="Of each model.  [default: 2 s of them, 6 to 500]"
)
@click.option("--no-operators", is_flag=True, help="Skip the time by operator.")
@options.ON_TARGET
@options.RUN
@reporting
def bench(
    terminal: Terminal,
    models: tuple[Path, ...],
    threads: int | None,
    runs: int | None,
    no_operators: bool,
    target: str | None,
    run: bool,
    **flags: Any,
) -> Document:
    """Show the latency, load time, memory and time by operator of .onnx and .pte files, on this CPU.

    The models take turns on the same input, and each is compared with the first.
    """
    from gsurg.cli.stages import StagePrinter

    with StagePrinter(terminal, []) as printer:
        from gsurg.inspect.bench import BenchSettings, benchmark

        runtime = options.runtime_of(target, run)
        if runtime and (threads or any(each.suffix.lower() == ".pte" for each in models)):
            raise InputError(f"{runtime.name} takes neither --threads nor .pte files here. Leave those out.")
        settings = BenchSettings(SampleSettings.of(flags), threads, runs, not no_operators, runtime)
        report = benchmark(models, settings, printer.working)
    _summary(terminal, report)
    _operators(terminal, [model for model in report["models"] if model["operators"]])
    return report


def _summary(terminal: Terminal, report: Document) -> None:
    first, *others = models = report["models"]
    runtimes = " and ".join(dict.fromkeys(model["runtime"] for model in models))
    threads = f", {counted(report['threads'], 'thread')}" if report["threads"] else ""
    runs = counted(report["runs"], "run") + (" each, in turns," if others else "")
    terminal.line((f"{runs} on {first['sample']}", "bold"), f"  {runtimes}{threads}")
    terminal.line()
    rows = [["model", "median", "fastest", "p90", "first run", "load", "memory", "size"]]
    for model in models:
        times = (
            *map(model["latency_ms"].get, ("median", "min", "p90")),
            model["first_run_ms"],
            model["load_ms"],
        )
        memory = "" if model["memory_bytes"] is None else size(model["memory_bytes"])
        rows.append([model["model"], *map(_duration, times), memory, size(model["bytes"])])
    if any(model["streams"] for model in models):
        for row, cell in zip(
            rows, ["first output", *(_duration(m["first_output_ms"]) for m in models)], strict=True
        ):
            row.insert(1, cell)
    if any(factors := [model["real_time_factor"] for model in models]):
        for row, cell in zip(
            rows, ["RTF", *(f"{each:.3g}" if each else "" for each in factors)], strict=True
        ):
            row.append(cell)
    terminal.columns(_right_aligned(rows))
    if others:
        terminal.line()
    for model in others:
        speed = model["speed"]
        interval = f"{speed['low']:.2f} to {speed['high']:.2f}"
        if speed["is_clear"]:
            ratio = f"{speed['median']:.2f} times", "bold green" if speed["median"] > 1 else "bold red"
            terminal.line(f"{model['model']} runs ", ratio, f" as fast as {first['model']} ({interval}).")
        else:
            terminal.line(
                f"{model['model']} is not clearly faster or slower ({interval}); more --runs may tell."
            )
    for model in models:
        for note in model["notes"]:
            terminal.line((f"{model['model']}: {note}", "yellow"))


def _operators(terminal: Terminal, models: Sequence[Document]) -> None:
    """Print a column for each model, and a row for each operator that takes a large share of any one's time."""
    if not models:
        return
    tables = [{each["op"]: each for each in model["operators"]} for model in models]
    totals = [sum(each["ms"] for each in table.values()) or 1.0 for table in tables]
    shares = [
        (each["ms"] / total, op) for t, total in zip(tables, totals, strict=True) for op, each in t.items()
    ]
    ranked = list(dict.fromkeys(op for _, op in sorted(shares, reverse=True)))

    def cell(table: Document, total: float, ops: Sequence[str]) -> str:
        found = [table[op] for op in ops if op in table]
        ms, calls = (sum(each[key] for each in found) for key in ("ms", "calls"))
        return f"{_duration(ms)} {ms / total:>4.0%} {f'{calls:,}x':>7}" if found else ""

    groups = {op: [op] for op in ranked[:_OPERATORS_SHOWN]}
    if rest := ranked[_OPERATORS_SHOWN:]:
        groups[rest[0] if len(rest) == 1 else f"{len(rest)} others"] = rest
    rows = [["operator", *(model["model"] for model in models)]]
    for title, ops in groups.items():
        rows.append([title, *(cell(table, total, ops) for table, total in zip(tables, totals, strict=True))])
    terminal.line()
    terminal.line(("Time, share and calls by operator", "bold"))
    terminal.columns(_right_aligned(rows), style="cyan")


def _right_aligned(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [row[0], *(cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))]
        for row in rows
    ]


def _duration(ms: float) -> str:
    if ms >= 1000:
        return f"{ms / 1000:.2f} s"
    return f"{ms:.{0 if ms >= 100 else 1 if ms >= 10 else 2 if ms >= 0.1 else 3}f} ms"

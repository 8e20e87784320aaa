"""`gsurg inspect`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.cli import findings as shared
from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.surgery.errors import Error, InputError
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.samples.settings import SampleSettings

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal
    from gsurg.inspect.workbench import WorkbenchSettings
    from gsurg.recipes.draft import Draft


@click.command(short_help="Explore and edit a model, its stages or a run, full screen.")
@click.argument("paths", nargs=-1, required=True, type=options.PATH, metavar="MODEL... | RUN_DIR")
@options.SAMPLES
@options.ON_TARGET
@options.RUN
@shared.MEMORY
@options.TRUST_PT2
@reporting
def inspect(
    terminal: Terminal,
    paths: tuple[Path, ...],
    memory_mb: int,
    trust_pt2: bool,
    target: str | None,
    run: bool,
    **flags: Any,
) -> Document:
    """Show what each stage did to the nodes and the numbers. Several models are taken as stages.

    Press ? for the keys. Without a terminal, or with --json, it prints a summary. With --run, the last model runs
    on the target, and a single one is compared with itself on the CPU.
    """
    from gsurg.inspect.workbench import WorkbenchSettings

    runtime, min_snr = shared.runtime_and_limit(target, run, None)
    if runtime and paths[0].is_dir():
        raise InputError(
            f"--run takes a model, and {paths[0]} is a folder. Name the model that the run wrote."
        )
    stages = paths * 2 if runtime and len(paths) == 1 else paths
    request = WorkbenchSettings(
        stages, SampleSettings.of(flags), min_snr, memory_mb, trust_pt2, runtime=runtime
    )
    is_interactive = sys.stdin.isatty() and terminal.out.file is not sys.stderr and terminal.out.file.isatty()
    if is_interactive and os.environ.get("TERM") != "dumb":
        _explore(terminal, request, RunSettings.of(flags | {"run": run, "trust_pt2": trust_pt2}), target)
        return {}
    return _summarize(terminal, request)


def _explore(
    terminal: Terminal, request: WorkbenchSettings, settings: RunSettings, target: str | None
) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from gsurg.inspect.remote import Remote
    from gsurg.inspect.workbench import Workbench

    with ThreadPoolExecutor(1) as pool, Remote(request) as remote:
        with shared.spinner(terminal) as progress:
            loading = pool.submit(remote.call, Workbench.snapshots, progress=progress)
            # Textual is imported while the other process loads.
            from gsurg.inspect.app.inspector import Inspector
            from gsurg.inspect.app.stage_data import StageData

            stages = loading.result()

            def open_draft() -> Draft:
                from gsurg.recipes.draft import Draft

                return Draft.of(request.paths[-1], stages, settings, target)

            app = Inspector(StageData(stages, remote), open_draft)
        app.run()
    if app.return_code:
        sys.exit(app.return_code)


def _summarize(terminal: Terminal, request: WorkbenchSettings) -> Document:
    """Print how the last stage compares with the first, or for a single model its ranges."""
    from gsurg.inspect.findings import Findings, first_pair
    from gsurg.inspect.render import document, sections
    from gsurg.inspect.workbench import Workbench

    numerics, notes = None, []
    with shared.spinner(terminal) as progress, Workbench(request) as bench:
        stages = bench.snapshots(progress)
        a, b = first_pair(stages)
        try:
            if stages[a].path and stages[b].path:
                numerics = (
                    bench.survey(b, progress=progress) if a == b else bench.compare(a, b, progress=progress)
                )
        except Error as error:
            notes = [str(error)]
    findings = Findings.of(stages, a, b, numerics)
    found = sections.single(findings) if a == b else sections.comparison(findings)
    if notes:
        found = [*found, sections.Section("Not run", notes)]
    shared.show(terminal, [*sections.stages(stages), *found])
    return {
        "stages": [document.stage(each) for each in stages],
        "comparison": None if a == b else document.comparison(findings),
        "nearest_to_overflow": document.ranges(findings),
        "notes": [*bench.input_notes, *notes],
    }

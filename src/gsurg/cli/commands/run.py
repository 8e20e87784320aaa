"""`gsurg run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gsurg.cli import options
from gsurg.cli.command import Document, reporting
from gsurg.inspect.text import size
from gsurg.surgery.errors import CheckError

if TYPE_CHECKING:
    from gsurg.cli.terminal import Terminal
    from gsurg.recipes.recipe import Recipe


@click.command(short_help="Run the jobs of a TOML recipe.")
@click.argument("recipe", type=options.PATH, required=False)
@click.option(
    "--only",
    multiple=True,
    metavar="JOB",
    help="Run this job and those it needs; repeats. * matches any text.",
)
@click.option("--list", "list_jobs", is_flag=True, help="Check the recipe and list its jobs, but run none.")
@click.option("--report", type=options.PATH, metavar="FILE", help="Write the report as JSON.")
@click.option("--junit", type=options.PATH, metavar="FILE", help="Write the report as JUnit XML.")
@click.option(
    "--markdown", type=options.PATH, metavar="FILE", help="Write the report as Markdown, for a step summary."
)
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option("--clear-cache", is_flag=True, help="Empty the cache first. Without a RECIPE, do only that.")
@click.option(
    "--cache-dir",
    type=options.PATH,
    envvar="GSURG_CACHE_DIR",
    show_envvar=True,
    metavar="DIR",
    help="Where the cache is.  [default: the user's cache folder]",
)
@click.option(
    "--cache-mb",
    type=click.FloatRange(min=0),
    default=10_000,
    show_default=True,
    envvar="GSURG_CACHE_MB",
    show_envvar=True,
    metavar="MB",
    help="The most that the cache may hold.",
)
@reporting
def run(
    terminal: Terminal,
    recipe: Path | None,
    only: tuple[str, ...],
    list_jobs: bool,
    no_cache: bool,
    clear_cache: bool,
    cache_dir: Path | None,
    cache_mb: float,
    **report_files: Path | None,
) -> Document:
    """Run the jobs of RECIPE, which is gsurg.toml by default. A recipe that names Python code runs it.

    Exits with 1 if any job fails. The others still run.
    """
    from gsurg.cli.jobs import JobPrinter
    from gsurg.recipes import cache, reports
    from gsurg.recipes.reader import Reader
    from gsurg.recipes.run import run
    from gsurg.surgery.storage.scratch import cache_folder

    cache_dir = cache_dir or cache_folder()
    reader = None if clear_cache and recipe is None else Reader(recipe or Path("gsurg.toml"))
    freed = cache.Cache(cache_dir, cache_mb).clear() if clear_cache else 0
    if clear_cache:
        terminal.line(f"Cleared {size(freed)} from {cache_dir}.")
    if reader is None:
        return {"ok": True, "cache": str(cache_dir), "cleared_bytes": freed}
    for note in reader.recipe.notes:
        terminal.line((note, "yellow"))
    if list_jobs:
        jobs = reader.recipe.select(only)
        terminal.columns([job.name, str(job.output)] for job in jobs)
        return {"ok": True, "recipe": str(reader.recipe.path), "jobs": [job.name for job in jobs]}

    paths = {kind: reader.recipe.path.parent / path for kind, path in reader.recipe.reports.items()}
    paths |= {kind: path for kind, path in report_files.items() if path}
    reports.check_places(paths, _files_of(reader.recipe))
    context, printer = click.get_current_context(), JobPrinter(terminal, reader.recipe)
    debug = context.params["debug"] or context.find_root().params["debug"]
    outcomes = run(reader, only, cache.Cache(None if no_cache else cache_dir, cache_mb), printer, debug=debug)
    report = reports.document(reader.recipe.path, outcomes)
    reports.write(report, paths)
    printer.summarize(outcomes, list(paths.values()))
    if failed := [outcome.name for outcome in outcomes if outcome.status == "failed"]:
        error = CheckError(f"{len(failed)} of {len(outcomes)} jobs failed: {', '.join(failed)}.")
        error.report = report
        raise error
    return report


def _files_of(recipe: Recipe) -> list[Path]:
    """List the files that a recipe reads or writes, which no report may replace."""
    from gsurg.surgery.storage.meta import meta_path

    files = [
        path
        for job in recipe.jobs.values()
        for path in (job.source, job.output, meta_path(job.output), job.run_dir / "report.json", *job.inputs)
        if isinstance(path, Path)
    ]
    return [recipe.path, *(recipe.path.parent / file for file in files)]

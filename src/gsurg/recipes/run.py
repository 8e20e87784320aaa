"""Runs a recipe's jobs in order, each from the cache or in a child process."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, chdir, suppress
from pathlib import Path
from typing import Any, Protocol

from gsurg import catalog
from gsurg.recipes import process
from gsurg.recipes.cache import Cache
from gsurg.recipes.outcome import Outcome
from gsurg.recipes.products import Products
from gsurg.recipes.reader import Reader
from gsurg.recipes.recipe import JobSpec
from gsurg.surgery.errors import Error
from gsurg.surgery.run.report import Listener


class JobListener(Protocol):
    """Is told when each job begins and ends."""

    def begin(self, job: JobSpec) -> AbstractContextManager[Listener]: ...

    def end(self, outcome: Outcome) -> None: ...


def run(
    reader: Reader, only: Sequence[str], cache: Cache, watcher: JobListener, *, debug: bool
) -> list[Outcome]:
    """Run the jobs that `only` selects. Raises InputError before any work; a later failure is a job's outcome."""

    def check_pass(wanted: Any, file: Path) -> None:
        """Load a pass of the user's, unless this very file has passed before: its imports may take seconds."""
        if cache.find(key := cache.key(wanted, cache.digest(file))) is None:
            catalog.resolve(wanted)
            cache.store(key, {}, None)

    jobs, outcomes = reader.recipe.select(only), dict[str, Outcome]()
    with chdir(reader.recipe.path.parent):
        reader.check_files(jobs, check_pass)
        for job in jobs:
            started = time.perf_counter()
            with watcher.begin(job) as listener:
                if broken := [name for name in job.needs if outcomes[name].status != "passed"]:
                    outcome = Outcome(
                        job.name,
                        str(job.output),
                        "skipped",
                        error=f"it needs {broken[0]!r}, which did not pass.",
                    )
                else:
                    outcome = _job(job, cache, listener, debug)
            outcome.seconds = round(time.perf_counter() - started, 3)
            watcher.end(outcomes.setdefault(job.name, outcome))
    cache.trim()
    return list(outcomes.values())


def _job(job: JobSpec, cache: Cache, listener: Listener, debug: bool) -> Outcome:
    products, cache.trouble = Products(job, cache), None
    with suppress(Error, OSError):  # the job itself will meet the same, and say so
        if outcome := products.restore():
            return outcome
    done = process.run(job, cache, listener, debug=debug)
    if done.outcome.status == "passed":
        with suppress(OSError, ValueError):
            products.store(done.outcome, done.reads)
    if trouble := done.cache_trouble or cache.trouble:
        done.outcome.notes.append(f"not all was cached: {trouble}")
    return done.outcome

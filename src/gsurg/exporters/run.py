"""Runs an export."""

from typing import Any

from gsurg.exporters.settings import ExportSettings
from gsurg.host.steps import Steps
from gsurg.surgery.extras import require
from gsurg.surgery.run import runner
from gsurg.surgery.run.job import Job
from gsurg.surgery.run.report import Listener, Report
from gsurg.surgery.storage.scratch import Scratch


def run(request: ExportSettings, job: Job, listener: Listener) -> tuple[Any, Report, Steps]:
    """`job` holds the model to load, and the settings that any run has."""
    request.check(job.output)
    require("torch", "export")
    from gsurg.exporters.job import prepare

    with Scratch() as scratch:
        return runner.run(prepare(request, job, scratch.path, listener), listener)

"""Runs an export."""

from typing import Any

from gsurg.exporters.settings import ExportSettings
from gsurg.host.steps import Steps
from gsurg.surgery.extras import require
from gsurg.surgery.run import runner
from gsurg.surgery.run.job import Job
from gsurg.surgery.run.report import Listener, Report
from gsurg.surgery.storage.scratch import Scratch


def run(settings: ExportSettings, job: Job, listener: Listener) -> tuple[Any, Report, Steps]:
    """Load the torch model that `job.model` names, capture it, and run the job on the captured graph."""
    settings.check(job.output)
    require("torch", "export")
    from gsurg.exporters.job import prepare

    with Scratch() as scratch:
        return runner.run(prepare(settings, job, scratch.path, listener), listener)

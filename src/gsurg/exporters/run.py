"""Runs an export."""

from gsurg.exporters.settings import ExportSettings
from gsurg.surgery.extras import require
from gsurg.surgery.run.job import Finished, Job
from gsurg.surgery.run.report import Listener
from gsurg.surgery.storage.scratch import Scratch


def run(settings: ExportSettings, job: Job, listener: Listener) -> Finished:
    """Load the torch model that `job.model` names, capture it, and run the job on the captured graph."""
    settings.check(job.output)
    require("torch", "export")
    from gsurg.exporters.attempts import Attempts

    with Scratch() as scratch:
        return Attempts(settings, job, scratch.path, listener).run()

import gc
import json
import os
from dataclasses import dataclass

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from gsurg.cli import main

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare each later garbage collection the search of all that torch and transformers have imported."""
    gc.freeze()


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `gsurg ARGUMENTS` in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert "Traceback" not in result.output or "--debug" in arguments
        assert "fault in gsurg" not in result.output
        return Outcome(result.exit_code, result.stdout, result.stderr)

    return invoke

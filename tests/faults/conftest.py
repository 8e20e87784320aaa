import sys

import pytest

from support.forked import Forker

MODULES = (
    "gsurg.surgery.run.runner",
    "gsurg.surgery.programs.onnx",
    "gsurg.passes.optimize",
    "gsurg.inspect.workbench",
)
collect_ignore_glob = [] if sys.platform == "linux" else ["*"]


@pytest.fixture(scope="session")
def forker():
    server = Forker(*MODULES)
    yield server
    server.close()


@pytest.fixture
def gsurg_process(forker, tmp_path, monkeypatch):
    """Runs `gsurg ARGUMENTS` as a process, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    return forker

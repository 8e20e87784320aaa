"""A worker runs functions in a child process, and survives whatever they do."""

import importlib
import os
import pickle
import signal
import sys
from pathlib import Path

import pytest

from gsurg.surgery.errors import Crash, InputError
from gsurg.surgery.worker import Cancelled, Worker, WorkerDied

CHILD = """
import contextlib, ctypes, itertools, os, pathlib, time
from gsurg.surgery.errors import InputError

@contextlib.contextmanager
def memory():
    try:
        yield []
    finally:
        pathlib.Path("cleaned").touch()

def add(items, item):
    print("noise on stdout")
    items.append(item)
    return items

def count(_, tell):
    for number in itertools.count():
        tell(number)

def fail(_, is_meant):
    raise InputError("no such file") if is_meant else KeyError("x")

def crash(_):
    if not os.fork():  # a grandchild that keeps the pipe open until it is told to go
        while not os.path.exists("go"):
            time.sleep(0.05)
        os._exit(0)
    ctypes.string_at(0)
"""


@pytest.fixture
def child(tmp_path, monkeypatch):
    """A module that only this process's `sys.path` leads to."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("in_child.py").write_text(CHILD)
    yield importlib.import_module("in_child")
    del sys.modules["in_child"]
    Path("go").touch()


def test_it_keeps_its_state_through_errors_and_cleans_up(child):
    with Worker(child.memory) as worker:
        assert worker.call(child.add, 1) == [1]
        with pytest.raises(InputError, match="no such file"):
            worker.call(child.fail, True)
        with pytest.raises(Crash, match="KeyError: 'x'"):
            worker.call(child.fail, False)
        assert worker.call(child.add, bytes(1 << 20)) == [1, bytes(1 << 20)]
    assert Path("cleaned").exists()
    with pytest.raises(Cancelled):
        worker.call(child.add, 2)


@pytest.mark.parametrize(("stop", "kept"), [(Cancelled, [1, 2]), (KeyboardInterrupt, [2])])
def test_a_callback_can_stop_a_call(child, stop, kept):
    told = []

    def tell(number):
        told.append(number)
        if number == 3:
            raise stop

    with Worker(child.memory) as worker:
        worker.call(child.add, 1)
        with pytest.raises(stop):
            worker.call(child.count, tell=tell)
        assert told[:4] == [0, 1, 2, 3] and worker.call(child.add, 2) == kept


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="the child forks")
def test_a_crash_is_named_and_the_next_call_starts_anew(child):
    with Worker(child.memory) as worker:
        worker.call(child.add, 1)
        with pytest.raises(WorkerDied, match=signal.SIGSEGV.name):
            worker.call(child.crash)
        assert worker.call(child.add, 2) == [2]


def test_a_crash_can_be_passed_on_by_another_worker():
    passed_on = pickle.loads(pickle.dumps(WorkerDied(3)))
    assert (passed_on.cause, str(passed_on)) == ("exit code 3", str(WorkerDied(3)))

"""A task is done once, on whichever thread is free."""

import threading

import pytest

from gsurg.surgery.runtimes import background
from gsurg.surgery.runtimes.background import Task, abandon_tasks, finish_tasks


@pytest.fixture
def busy():
    """Keeps the background thread on one task until the event is set."""
    begun, release = threading.Event(), threading.Event()
    task = Task(lambda: (begun.set(), release.wait(), threading.get_ident())[-1])
    begun.wait()
    yield task, release
    release.set()
    finish_tasks()


def test_a_task_that_has_not_begun_is_done_by_whoever_asks(busy):
    calls = []
    task = Task(lambda: calls.append(threading.get_ident()) or "done")
    assert task.result() == "done"
    busy[1].set()
    finish_tasks()
    assert calls == [threading.get_ident()] != [busy[0].result()]


def test_a_thread_that_waits_does_other_tasks(busy):
    blocked, release = busy
    Task(release.set)
    assert blocked.result() != threading.get_ident()


def test_an_error_reaches_only_the_one_who_asks():
    failing, other = Task(lambda: 1 / 0), Task(lambda: 2)
    finish_tasks()
    assert other.result() == 2
    with pytest.raises(ZeroDivisionError):
        failing.result()


def test_an_abandoned_task_is_done_only_if_it_is_asked_for(busy, monkeypatch):
    calls = []
    task = Task(lambda: calls.append(1))
    # The background thread is set free only after the waiting tasks are dropped.
    monkeypatch.setattr(background, "finish_tasks", lambda: (busy[1].set(), finish_tasks()))
    abandon_tasks()
    assert not calls
    task.result()
    assert calls == [1]

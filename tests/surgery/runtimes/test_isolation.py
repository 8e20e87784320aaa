"""A run in a forked process tells a crash of the runtime from an accident of the fork."""

import os
import threading
import time

import pytest

from gsurg.surgery.errors import RunError
from gsurg.surgery.runtimes import isolation
from gsurg.surgery.runtimes.isolation import CAN_ISOLATE, RuntimeCrash, run_isolated

pytestmark = pytest.mark.skipif(not CAN_ISOLATE, reason="needs fork")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(isolation, "_STALL_SECONDS", 0.05)


def test_a_child_that_got_a_held_lock_is_forked_again(monkeypatch):
    lock, fork = threading.Lock(), os.fork
    lock.acquire()

    def fork_then_release():
        if (child := fork()) and lock.locked():
            lock.release()
        return child

    def session(feeds):
        with lock:
            return {"y": feeds["x"] + 1}

    monkeypatch.setattr(os, "fork", fork_then_release)
    assert run_isolated(session, {"x": 1}) == {"y": 2}


def test_a_child_that_computes_for_long_is_left_alone():
    def session(_):
        while time.process_time() < 0.3:
            pass
        return {"y": 1}

    assert run_isolated(session, {}) == {"y": 1}


@pytest.mark.parametrize(("session", "words"), [(os.abort, "crashes"), (threading.Event().wait, "hangs")])
def test_a_runtime_that_never_answers(session, words):
    with pytest.raises(RuntimeCrash, match=words):
        run_isolated(lambda _: session(), {})


def test_a_clean_error_is_passed_on():
    def session(_):
        raise RunError("too short")

    with pytest.raises(RunError, match="too short") as caught:
        run_isolated(session, {})
    assert not isinstance(caught.value, RuntimeCrash)

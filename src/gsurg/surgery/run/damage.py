"""Turns an unexpected exception into a message about the model, if that model proves not to be valid.

Checking every model in full on loading would slow each run, and refuse some that do run.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gsurg.surgery.errors import Crash, Error, InputError, brief, failure_report


@contextmanager
def blamed_on(models: Iterable[Any]) -> Iterator[None]:
    """On an unexpected exception, raise InputError if one of `models`, paths or models in memory, is not valid."""
    try:
        yield
    except (MemoryError, OSError):
        raise
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, Crash):
            raise
        for model in models:
            if defect := _defect(model):
                name = str(model) if isinstance(model, str | os.PathLike) else "the model"
                refusal = InputError(f"{name} is not a valid model: {defect}. Download or export it again.")
                if report := getattr(error, "report", None):
                    refusal.report = report | failure_report(str(refusal), refusal.exit_code)
                raise refusal from error
        raise


def _defect(model: Any) -> str | None:
    """Check a model in full, weights included, and return what is wrong with it."""
    from gsurg.surgery.programs.loading import load_program
    from gsurg.surgery.storage.scratch import Scratch

    try:
        with Scratch() as scratch:
            program = load_program(model, scratch)
            if defect := program.defect():
                return defect
            program.rows()
            for _ in program.stored_values():
                pass
    except Error:
        return None
    except Exception as error:
        return brief(error.__cause__ or error)
    return None

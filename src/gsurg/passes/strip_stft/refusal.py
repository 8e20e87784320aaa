"""The ways in which a candidate turns out not to be a front end."""

from enum import IntEnum


class FailedAt(IntEnum):
    """The user is told of the candidate that got furthest."""

    FLOW = 0
    FRAMING = 1
    SPECTRUM = 2
    CONDITIONING = 3


class NoFrontEnd(Exception):
    """The message says why, as a clause whose subject is the candidate."""

    def __init__(self, reason: str, failed_at: FailedAt) -> None:
        super().__init__(reason)
        self.failed_at = failed_at

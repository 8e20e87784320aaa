"""The ways in which a candidate turns out not to be an iSTFT head."""

from enum import IntEnum


class FailedAt(IntEnum):
    """The test that a candidate failed. The user is told of the candidate that got furthest."""

    FLOW = 0
    RESPONSE = 1
    FRAMES = 2
    ENVELOPE = 3
    HOST = 4


class NoHead(Exception):
    """The candidate is no head. The message says why, as a clause whose subject is the candidate."""

    def __init__(self, reason: str, failed_at: FailedAt) -> None:
        super().__init__(reason)
        self.failed_at = failed_at


class TooShort(Exception):
    """The sample has too few frames to tell the edges from the middle."""

"""Why a candidate is no head, and how far it got."""

from enum import IntEnum


class Progress(IntEnum):
    FLOW = 0
    RESPONSE = 1
    FRAMES = 2
    ENVELOPE = 3
    HOST = 4


class NoHead(Exception):
    def __init__(self, reason: str, progress: Progress) -> None:
        super().__init__(reason)
        self.progress = progress


class TooShort(Exception):
    """The sample has too few frames to tell the edges from the middle."""

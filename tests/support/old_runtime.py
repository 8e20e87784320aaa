"""Marks for `make test-oldest`. Each is for a test that runs into a fault of onnxruntime's own."""

import pytest

from gsurg.surgery.runtimes.providers import is_before


def _since(release, reason):
    return pytest.mark.skipif(is_before(release), reason=f"onnxruntime before {release} {reason}")


RUNS_IRFFT = _since("1.27", "has no inverse real DFT")
UNPACKS_ODD_BLOCKS = _since("1.27", "misreads the zero points of an odd number of blocks")
NAMES_ASSIGNED_NODES = _since("1.24", "does not say which nodes a provider took")
SURVIVES_EMPTY = _since("1.32", "may crash on an empty tensor, or give it another shape")
IS_CURRENT = _since("1.32", "may lack operators, or get their rare attributes wrong")

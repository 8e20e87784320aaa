"""The host steps that prepare an input."""

import numpy as np
import pytest

from gsurg.host.inputs import normalize


@pytest.mark.filterwarnings("error")
def test_empty_audio_is_normalised_without_a_warning():
    step = {"input": "x", "axes": [1], "center": True, "ddof": 0, "epsilon": 1e-7, "epsilon_under_root": True}
    assert normalize(step, {"x": np.zeros((2, 0), np.float32)})["x"].shape == (2, 0)

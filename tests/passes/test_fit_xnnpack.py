"""`fit-xnnpack`. The tests of `same-padding` also run it, on ECAPA-TDNN."""

import pytest

import gsurg
from support.torch_tools import Lambda, noise, program_of, snr

pytestmark = pytest.mark.slow


def test_fit_xnnpack_leaves_the_mean_of_a_scalar():
    module, x = Lambda(lambda _, x: x.sum().mean(0)), noise(2, 4)
    assert snr(module(x), gsurg.apply(program_of(module, x), "fit-xnnpack").model.module()(x)) > 100

"""A head that overlap-adds its frames and their envelope in one call."""

import pytest
import torch
from torch.nn import functional
from transformers import WavTokenizerConfig
from transformers.models.wavtokenizer.modeling_wavtokenizer import WavTokenizerISTFTHead

import gsurg
from gsurg.passes._shared.istft_head.stacked import unstack
from support.torch_tools import Lambda, noise, ops, program_of, snr

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["strip-istft", "lower-istft"])
def test_wavtokenizers_head(name):
    torch.manual_seed(0)
    head = WavTokenizerISTFTHead(WavTokenizerConfig(decoder_hidden_size=32, upsampling_ratios=(2, 2, 2, 2)))
    result = gsurg.apply(gsurg.export(head, "x=f32[B,T,32]").model, name)
    x = noise(3, 41, 32)
    (port,) = result.report["stages"][-1]["numerics"]["original"]["value"].split()
    outputs = {"spec" if name == "strip-istft" else port: result.model.module()(x).detach().numpy()}
    assert "col2im" not in ops(result.model) and snr(head(x), result.steps.after(outputs)[port]) > 110


@pytest.mark.parametrize(
    ("between", "second", "folds"),
    [(lambda x: x, 2, 2), (lambda x: x.transpose(0, 1), 2, 1), (lambda x: x, 4, 1), (lambda x: x[1:], 3, 1)],
)
def test_only_rows_that_stay_apart_are_separated(between, second, folds):
    def function(_, a, b):
        top, bottom = functional.fold(between(torch.cat([a, b])), (1, 8), (1, 4), stride=(1, 2)).chunk(2)
        return top - bottom

    inputs = noise(2, 4, 3), noise(second, 4, 3, seed=1)
    program = unstack(program_of(Lambda(function), *inputs))
    assert list(ops(program)).count("col2im") == folds
    torch.testing.assert_close(program.module()(*inputs), function(None, *inputs))

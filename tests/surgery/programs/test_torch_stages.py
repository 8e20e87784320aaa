"""Looking into the stages of a torch program."""

import numpy as np
import pytest
import torch

import gsurg
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.storage.scratch import Scratch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.sin(x).relu_()


X = np.array([-1, 1], np.float32)


def test_a_probed_value_is_as_it_was_computed():
    with Scratch() as scratch:
        program = load_program(torch.export.export(Model(), (torch.zeros(2),)), scratch)
        np.testing.assert_allclose(program.session(Probe(["sin"]))({"x": X})["sin"], np.sin(X), 1e-6)


def test_a_kept_edge_stage_runs_once_it_is_trusted(cli, tmp_path):
    torch.export.save(torch.export.export(Model(), (torch.zeros(2),)), "m.pt2")
    assert cli("apply", "m.pt2", "-o", "m.pte", "--keep-stages").code == 0
    stage = next(tmp_path.glob("*.run/stages/*.edge"))
    with Scratch() as scratch:
        with pytest.raises(gsurg.InputError, match="--trust-pt2"):
            load_program(stage, scratch)
        program = load_program(stage, scratch, trust_pt2=True)
        [result] = program.session()({"x": X}).values()
    assert program.level == "edge"
    np.testing.assert_allclose(result, np.maximum(np.sin(X), 0), 1e-6)

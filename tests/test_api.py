"""`gsurg.apply` and `gsurg.export`."""

import inspect

import onnx
import onnx_ir as ir
import pytest

import gsurg
from gsurg.exporters.settings import ExportSettings
from gsurg.surgery.run.settings import RunSettings
from support.onnx_tools import VOC, noise, run


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("load", [onnx.load, ir.load])
def test_a_model_in_memory_is_not_changed(load, verify):
    def meddle(model):
        for value in list(model.graph.initializers.values()):
            value.name += "_renamed"

    def serialized(model):
        return (model if isinstance(model, onnx.ModelProto) else ir.to_proto(model)).SerializeToString()

    source = load(VOC)
    before = serialized(source)
    result = gsurg.apply(source, [meddle, {"name": "strip-istft", "at": "spectrum"}], verify=verify)
    assert serialized(source) == before and type(result.model) is type(source)
    assert list(run(result.model, mel=noise(1, 80, 5))) == ["spec"]


def test_each_declared_setting_is_a_keyword_with_the_same_default():
    for function, group in ((gsurg.apply, RunSettings), (gsurg.export, ExportSettings)):
        parameters = inspect.signature(function).parameters
        assert group.of({name: parameters[name].default for name in group.declared()}) == group()

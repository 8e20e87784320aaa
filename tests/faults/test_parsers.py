"""What users type either parses or is refused as bad input."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gsurg
from gsurg import catalog
from gsurg.catalog import builtin
from gsurg.surgery.graph.dims import Dims, parse_ranges
from gsurg.surgery.graph.ports import Port

pytestmark = pytest.mark.slow

NUMBERS = ["0", "1", "-1", "32", "1e9", "1e999", "nan", "0x10", "9" * 4400, "²", "٣", "1_0", "1.5"]
SIGNS = [*",=:[]\"'()+-*/.? \\\n\0é", "..", "**", "//"]


def texts(*words):
    return st.lists(st.sampled_from([*words, *NUMBERS, *SIGNS]), max_size=10).map("".join)


@pytest.mark.parametrize("declaration", builtin.PASSES, ids=lambda each: each.name)
@settings(max_examples=60)
@given(data=st.data())
def test_pass_options(declaration, data):
    keys = [f"{option.name}=" for option in declaration.options]
    text = data.draw(st.sampled_from(["", *keys])) + data.draw(texts("true", "x", *keys))
    try:
        assert catalog.resolve(f"{declaration.name}:{text}").name == declaration.name
    except gsurg.InputError as error:
        assert declaration.name in str(error)


@settings(max_examples=500)
@given(st.sampled_from(["", "T=", "T=1.."]), texts("T", "B", "x[1]"))
def test_dims(start, text):
    with suppress(gsurg.InputError):
        ranges = parse_ranges([start + text])
        Dims([Port("x", "float32", ("T", None))]).check_names(ranges)
        assert all(0 <= low <= high for low, high in ranges.values())


@settings(max_examples=500)
@given(
    st.sampled_from(["{}", "x={}", "x=f32[{}]", "x=f32[T,{}]", "x=f32[T={}]"]), texts("T", "P", "f32", "i64")
)
def test_input_specs(frame, text):
    from gsurg.exporters.specs import InputSpecs

    with suppress(gsurg.InputError):
        (inputs := InputSpecs()).add(frame.format(text))
        dims = inputs.dims()
        shapes = dims.resolve(dict.fromkeys(dims.places, 4))
        assert all(isinstance(size, int) for shape in shapes.values() for size in shape)


@settings(max_examples=500)
@given(
    st.sampled_from(["{}", "forward({})", "forward(x){}"]),
    texts("x", "forward", "sum", "lambda", "__class__", "a.py:f"),
)
def test_calls(frame, text):
    import torch

    from gsurg.exporters.calling import caller

    with suppress(gsurg.InputError):
        assert callable(caller(torch.nn.Identity(), frame.format(text), ["x"]))

"""A pass's options, as the command line spells them."""

import pytest

import gsurg
from gsurg.surgery.run.protocol import Call
from gsurg.surgery.run.spelling import parse_options, spell

EVERY_KIND = gsurg.Pass(
    "p",
    "",
    {},
    [
        gsurg.Option(name, kind, "")
        for name, kind in {"n": int, "x": float, "on": bool, "items": list, "rest": dict}.items()
    ],
)


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("", {}),
        ("3, x = 1e-3", {"n": 3, "x": 0.001}),
        ("on,n=-1", {"on": True, "n": -1}),
        ("items=a,/b/c:0,items='d,e',on=no", {"items": ["a", "/b/c:0", "d,e"], "on": False}),
        ("old=new,shape=[1,T],'a=b'=c", {"rest": {"old": "new", "shape": "[1,T]", "a=b": "c"}}),
    ],
)
def test_options_are_parsed_and_spelled_back(text, given):
    call = Call.of(EVERY_KIND, parse_options(EVERY_KIND, text))
    assert call.given == given
    assert Call.of(EVERY_KIND, parse_options(EVERY_KIND, spell(call)[2:])) == call


@pytest.mark.parametrize("text", ["n=1.5", "on=maybe", "n=1,n=2", "n=1,stray", "items='open", "shape=[1,2"])
def test_bad_options_are_refused(text):
    with pytest.raises(gsurg.InputError):
        Call.of(EVERY_KIND, parse_options(EVERY_KIND, text))

"""Runs `fuse`, and compares its result with its input in onnxruntime."""

from collections import Counter
from dataclasses import dataclass

import onnx

import gsurg
from support.onnx_tools import as_proto, ops, session, snr


@dataclass
class Fused:
    model: onnx.ModelProto
    ops: Counter
    rewrites: dict
    reasons: str


def fuse(source, spelling="fuse", before=(), **options):
    result = gsurg.apply(source, [*before, spelling], verify=False, **options)
    stage = next(stage for stage in result.report["stages"] if stage["name"] == "fuse")
    proto = as_proto(result.model)
    onnx.checker.check_model(proto, full_check=True)
    reasons = "\n".join(each["reason"] for each in stage["declined"])
    return Fused(proto, Counter(ops(proto)), stage["figures"].get("rewrites", {}), reasons)


def assert_same(source, fused, *samples, min_snr=100):
    """With onnxruntime's optimizer and without."""
    original = session(source)
    for optimize in (False, True):
        rewritten = session(fused.model, optimize)
        for feeds in samples:
            expected, found = original(feeds), rewritten(feeds)
            assert list(found) == list(expected)
            for name in expected:
                assert snr(expected[name], found[name]) > min_snr, name

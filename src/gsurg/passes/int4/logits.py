"""Reports how far quantizing moved a model's predictions, for outputs that are logits."""

from typing import Any

import numpy as np

from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Runs

_SMALLEST_VOCABULARY = 4096
"""Hidden states are mostly narrower than this, and vocabularies of tokens wider."""
_LOUD_AUDIO = 2
"""Audio stays within 1, or overshoots it a little. Logits go well beyond."""
_ROWS_AT_ONCE = 64
"""Bounds the memory of the float64 copies, for a vocabulary of any size in use."""


def report_logits(context: PassContext, truth: Runs, runs: Runs) -> None:
    for name in (port.name for port in context.program.signature().outputs):
        pairs = [
            (truth[sample].get(name, np.empty(0)), run[name]) for sample, run in runs.items() if name in run
        ]
        if not all(_are_logits(name, exact) and exact.shape == got.shape for exact, got in pairs):
            continue
        rows = [_compare(exact, got) for pair in pairs for exact, got in _chunks(*pair)]
        if rows:
            divergence, agreement = np.concatenate(rows, axis=1).mean(axis=1).tolist()
            context.figures.setdefault("logits", {})[name] = {"kl": divergence, "top1_agreement": agreement}
            context.note(f"{name}: KL {divergence:.4f}, the same top choice {agreement:.1%} of the time")


def _are_logits(name: str, array: Any) -> bool:
    """Recognise logits by their name, or by a last axis as long as a vocabulary with values too large for audio."""
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f" or not array.ndim or array.shape[-1] < 2:
        return False
    is_wide = array.shape[-1] >= _SMALLEST_VOCABULARY and array.size > 0 and np.abs(array).max() > _LOUD_AUDIO
    is_named_otherwise = any(word in name.lower() for word in ("audio", "wav", "hidden", "embed", "spec"))
    return "logit" in name.lower() or bool(is_wide and not is_named_otherwise)


def _chunks(exact: Any, got: Any) -> list[tuple[Any, Any]]:
    exact, got = (array.reshape(-1, array.shape[-1]) for array in (exact, got))
    return [
        (exact[i : i + _ROWS_AT_ONCE], got[i : i + _ROWS_AT_ONCE])
        for i in range(0, len(exact), _ROWS_AT_ONCE)
    ]


def _compare(exact: Any, got: Any) -> Any:
    """Compute for each row the KL divergence from the original, and whether the top choice is the same."""
    wanted, found = _log_softmax(exact), _log_softmax(got)
    return np.stack([(np.exp(wanted) * (wanted - found)).sum(axis=1), exact.argmax(1) == got.argmax(1)])


def _log_softmax(logits: Any) -> Any:
    logits = np.nan_to_num(logits.astype(np.float64), neginf=-1e30, posinf=1e30)
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))

"""Records a stripped head as a host step, and tells the user about it."""

from gsurg.passes._shared.istft_head.head import Head
from gsurg.passes._shared.istft_head.search import HeadSearch, allow_for_inexact
from gsurg.passes._shared.signal.formulas import outline
from gsurg.surgery.errors import CheckError
from gsurg.surgery.run.context import PassContext

_LONGEST_NOTE = 160  # about two lines of a terminal


def require(heads: list[Head], search: HeadSearch) -> None:
    search.decline_near_misses()
    if not heads:
        raise CheckError(f"the model has no iSTFT head. {search.closest()}")


def record(head: Head, context: PassContext) -> None:
    step = head.step
    context.bridge.after += filter(None, [step, head.fir])
    context.changed("strip-istft", [step["input"], step["output"]])
    facts = f"n_fft {step['n_fft']}, hop {step['hop_length']}, padding {step['padding']}"
    facts += "" if step["gain"] == 1 else f", gain {step['gain']:g}"
    context.note(f"moved the iSTFT of {step['output']!r} to the host: {facts}")

    formulas = [f"{key} = {outline(formula)}" for key, formula in step["activations"].items()]
    formulas += [] if step["then"] == "wave" else [f"then {outline(step['then'])}"]
    text = ", ".join(formulas)
    text = text if len(text) < _LONGEST_NOTE else "the meta file has their activations"
    context.note(f"{step['input']!r} has {step['layout']['channels']} channels; {text}")

    if head.fir:
        bands, taps = len(head.fir["taps"]), len(head.fir["taps"][0])
        joins = f", which joins its {bands} bands" if bands > 1 else ""
        context.note(f"moved the filter of {taps:,} taps after it too{joins}")
    if head.fell_back:
        context.decline("the cut at the projection", f"{head.fell_back}; cut at the spectrum instead")
    allow_for_inexact(head, context, "the host's")

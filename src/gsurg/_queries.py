"""`gsurg.diff`, `gsurg.check` and `gsurg.info`, which look at models and give what `--json` prints."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gsurg.surgery.extras import require
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.run.damage import blamed_on
from gsurg.surgery.storage.scratch import Scratch

Document = dict[str, Any]
_TORCH_MODEL = re.compile(r"hf:.+|.+\.py(:[\w.]+)?|[\w.]{2,}:[\w.]+")


def diff(
    a: Any,
    b: Any,
    inputs: Any = None,
    blame: bool = False,
    *,
    min_snr: float | None = None,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    sample_rate: int | None = None,
    set: Mapping[str, Any] | None = None,
    trust_pt2: bool = False,
) -> Document:
    """Compare B with A, as `gsurg diff` does. Models that differ raise nothing: `agree` is then false.

    Args:
        a, b: Paths or models, as for `apply`.
        blame: Add `blame`, the changed nodes ranked by what each alone does to the output.
        min_snr: Also accept outputs that agree only to this many dB.

    The other arguments are as for `apply`. Raises InputError for bad input.
    """
    from gsurg.inspect.comparing import compare
    from gsurg.inspect.workbench import WorkbenchSettings
    from gsurg.surgery.samples.settings import SampleSettings

    samples = SampleSettings.of(locals())
    with _as_file(a, "a", trust_pt2) as (first, trusts_a), _as_file(b, "b", trust_pt2) as (second, trusts_b):
        trusted = [path for path, is_trusted in ((first, trusts_a), (second, trusts_b)) if is_trusted]
        request = WorkbenchSettings((first, second), samples, min_snr, trusted_paths=trusted)
        return _plain(compare(request, lambda *_: None, blame=blame)[1])


def check(
    model: Any,
    target: str,
    run: bool = False,
    *,
    inputs: Any = None,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    sample_rate: int | None = None,
    set: Mapping[str, Any] | None = None,
    trust_pt2: bool = False,
) -> Document:
    """List what would fail or fall back on a target, as `gsurg check` does. A failure raises nothing: `ok` is false.

    The arguments are as for `apply`. For a model in memory, `model` and `command` are None in the result.
    """
    from gsurg._api import make_job
    from gsurg.surgery.run.report import Silent
    from gsurg.surgery.run.settings import RunSettings
    from gsurg.targets import check as checking

    given = dict(locals())
    with _as_file(model, "model", trust_pt2) as (path, is_trusted):
        job = make_job(path, [], None, RunSettings.of(given | {"trust_pt2": is_trusted}), target)
        found = checking.check(job, target, Silent())
    return _plain(found if _is_path(model) else found | {"model": None, "command": None})


def info(model: Any, *, sample_rate: int | None = None, trust_pt2: bool = False) -> Document:
    """Describe a model, as `gsurg info` does.

    `model` is as for `apply`, or names a torch model as for `export`. For one in memory, `model` is None in the result.
    """
    from gsurg.inspect.info import describe_model
    from gsurg.passes.stream.timing import timing

    if isinstance(model, str) and names_torch_model(model):
        return describe_torch_model(model)
    with _as_file(model, "model", trust_pt2) as (path, is_trusted):
        facts = describe_model(path, trust_pt2=is_trusted)
        facts["timing"] = timing(path, sample_rate) if facts["format"] == "onnx" else None
    return _plain(facts if _is_path(model) else facts | {"model": None})


def names_torch_model(text: str) -> bool:
    return bool(_TORCH_MODEL.fullmatch(text)) and (text.endswith(".py") or not Path(text).exists())


def describe_torch_model(model: str, module: str | None = None, trust_remote_code: bool = False) -> Document:
    require("torch", f"loading {model}")
    from gsurg.exporters import source, survey

    tree = survey.survey(source.load(model, module, None, trust_remote_code))
    return {"model": model, "format": "torch", "module_tree": tree}


@contextmanager
def _as_file(model: Any, stem: str, trust_pt2: bool) -> Iterator[tuple[Path, bool]]:
    """Give the model's file, and whether to trust it. One in memory is written to a temporary folder."""
    with Scratch() as scratch, blamed_on([model]):
        if _is_path(model):
            yield Path(model), trust_pt2
            return
        program = load_program(model, scratch)
        (folder := scratch.path / "given").mkdir()
        program.save(path := folder / f"{stem}.{program.header()['format']}", external_data=False)
        yield path, True


def _is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def _plain(document: Document) -> Document:
    """Turn tuples into lists, as printing the document does."""
    parsed: Document = json.loads(json.dumps(document))
    return parsed

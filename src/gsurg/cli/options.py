"""The options that several commands take."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from gsurg.targets import SUFFIXES

Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path, readable=False)
TARGET = click.Choice(list(SUFFIXES))
MODULE = click.option("--module", metavar="A.B", help="The module inside a torch model.")
TRUST_PT2 = click.option("--trust-pt2", is_flag=True, help="Load a .pt2 file even if that runs code from it.")
TRUST_REMOTE_CODE = click.option(
    "--trust-remote-code", is_flag=True, help="Run the code that an hf: model brings."
)


def pass_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from gsurg import catalog

    return [each.name for each in catalog.everything()[0] if each.name.startswith(typed)]


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


samples = _together(
    click.option(
        "--inputs",
        multiple=True,
        type=PATH,
        help="A .npz, .npy or audio file, or a folder of them; repeats.  [default: made up]",
    ),
    click.option(
        "--dim",
        "dims",
        multiple=True,
        metavar="NAME=N|LOW..HIGH",
        help="A size or range for made-up inputs, and the range that torch and ExecuTorch plan for; repeats.",
    ),
    click.option(
        "--sample-rate",
        type=click.IntRange(min=1),
        metavar="HZ",
        help="The rate that the model takes, for audio inputs.",
    ),
    click.option("--channel", type=int, help="The channel to take from audio inputs.  [default: mix down]"),
)

writing = _together(
    click.option("--no-verify", is_flag=True, help="Skip the numeric checks."),
    click.option(
        "--external-data",
        is_flag=True,
        help="Write the weights to a data file even if one file would hold them.",
    ),
    click.option(
        "--provider",
        "providers",
        multiple=True,
        metavar="NAME",
        help="Check the result on this onnxruntime provider, such as cuda. Repeat it for a second choice.",
    ),
    click.option("--run-dir", type=PATH, help="Where the report goes.  [default: OUTPUT.run]"),
)

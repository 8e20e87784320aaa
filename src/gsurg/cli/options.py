"""The options that several commands take."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.settings import Setting, Settings
from gsurg.targets import SUFFIXES

Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path, readable=False)
TARGET = click.Choice(list(SUFFIXES))
MODULE = click.option("--module", metavar="A.B", help="The module inside a torch model.")
TRUST_REMOTE_CODE = click.option(
    "--trust-remote-code", is_flag=True, help="Run the code that an hf: model brings."
)


def pass_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from gsurg import catalog

    return [each.name for each in catalog.everything()[0] if each.name.startswith(typed)]


def flags(group: type[Settings], *, without: Collection[str] = ()) -> Decorator:
    """Give a command an option for each setting of `group`. It builds the value with `group.of`."""

    def decorate(command: Any) -> Any:
        for name, setting in reversed(group.declared().items()):
            if name not in without:
                command = _option(name, setting)(command)
        return command

    return decorate


def _option(name: str, setting: Setting) -> Decorator:
    details: dict[str, Any] = {"type": PATH if setting.kind is Path else setting.kind}
    if setting.kind is bool:  # the flag turns the default around
        details = {
            "is_flag": True,
            "callback": lambda _context, _option, given: given != bool(setting.default),
        }
    elif setting.choices:
        details["type"] = click.Choice(setting.choices)
    elif setting.minimum is not None:
        details["type"] = (click.IntRange if setting.kind is int else click.FloatRange)(min=setting.minimum)
    return click.option(
        setting.flag, name, multiple=setting.repeats, metavar=setting.metavar, help=setting.help, **details
    )


SAMPLES = flags(SampleSettings)
TRUST_PT2 = _option("trust_pt2", RunSettings.declared()["trust_pt2"])

"""The options that several commands take."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gsurg.exporters.settings import ExportSettings
from gsurg.surgery.errors import InputError
from gsurg.surgery.run.settings import RunSettings
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.settings import Setting, SettingsGroup
from gsurg.targets import SUFFIXES

if TYPE_CHECKING:
    from gsurg.surgery.runtimes.session import Runtime

Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path, readable=False)
TARGET = click.Choice(list(SUFFIXES))


def pass_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Complete the name of a pass, for the shell."""
    from gsurg import catalog

    return [each.name for each in catalog.everything()[0] if each.name.startswith(typed)]


def flags(group: type[SettingsGroup], *, without: Collection[str] = ()) -> Decorator:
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
MODULE = _option("module", ExportSettings.declared()["module"])
TRUST_REMOTE_CODE = _option("trust_remote_code", ExportSettings.declared()["trust_remote_code"])
TRUST_PT2 = _option("trust_pt2", RunSettings.declared()["trust_pt2"])
RUN = _option("run", RunSettings.declared()["run"])
PASSES = click.option(
    "--pass",
    "passes",
    multiple=True,
    metavar="NAME[:KEY=VALUE,...]",
    shell_complete=pass_names,
    help="A pass; repeats, and runs in order. `gsurg passes` lists them.",
)
ON_TARGET = click.option(
    "--target", type=click.Choice(["web", "webgpu", "openvino"]), help="The runtime for --run."
)


FOR_TARGET = click.option(
    "--target", type=TARGET, help="Add the lossless passes that this runtime needs, and check for it."
)


def runtime_of(target: str | None, run: bool) -> "Runtime | None":
    """Return the runtime that `--target NAME --run` asks a command to use in place of the CPU."""
    if target is not None and not run:
        raise InputError(f"--target {target} says where to run here, so add --run.")
    if not RunSettings(run=run).runs_on(target) or target is None:
        return None
    from gsurg.targets.running import runtimes_of

    return runtimes_of(target)[0]

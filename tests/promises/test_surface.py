"""Every line of surface.txt is promised to users. Lines may be added, but never changed or removed."""

import inspect
from pathlib import Path

import click

import gsurg
from gsurg import host, testing
from gsurg.catalog import builtin
from gsurg.cli import main

PROMISED = Path(__file__).with_name("surface.txt")


def parameters(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = "keyword" if each.kind is each.KEYWORD_ONLY else place
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{name}: {each.name} [{position}]{default}"


def python_api():
    for module in (gsurg, host, testing):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing) and issubclass(thing, Exception):
                yield f"{path} is a {thing.__base__.__name__}"
                continue
            yield from parameters(path, thing)
            for key, member in vars(thing).items() if inspect.isclass(thing) else ():
                if inspect.isfunction(member) and not key.startswith("_"):
                    yield from parameters(f"{path}.{key}", member)


def commands(command=main, path="gsurg"):
    yield path
    for each in command.params:
        if isinstance(each, click.Argument):
            yield f"{path} {each.name.upper()}" + "..." * (each.nargs != 1)
        else:
            yield from (
                f"{path} {flag}" + " VALUE" * (not each.is_flag) + "..." * each.multiple for flag in each.opts
            )
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def passes():
    for each in builtin.PASSES:
        yield from (f"pass {each.name} on {level}" for level in each.levels)
        yield from (f"pass {each.name}: {o.name} {o.kind.__name__} = {o.default!r}" for o in each.options)


def surface():
    return [*python_api(), *commands(), *passes()]


def test_nothing_that_was_promised_is_gone():
    assert not set(PROMISED.read_text().splitlines()) - set(surface())


def test_nothing_is_public_by_accident():
    new = set(surface()) - set(PROMISED.read_text().splitlines())
    assert not new, "\n".join(["Add these lines to surface.txt if they are meant to last:", *sorted(new)])

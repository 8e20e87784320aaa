"""Passes that change how numbers are stored and computed."""

from gsurg.surgery.protocol import Pass

PASSES: tuple[Pass, ...] = ()

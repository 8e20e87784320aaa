"""Passes that clean up a graph, or cut and reshape its interface."""

from gsurg.surgery.protocol import Pass

PASSES: tuple[Pass, ...] = ()

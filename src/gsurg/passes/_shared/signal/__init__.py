"""Follows the audio signal through a graph, for the passes that recognise a structure by what it computes.

`flow` tells the signal from shape arithmetic, and `cut_points` finds where the graph can be cut. `tracer` writes
elementwise operators as a host formula, with `operators` and `formulas`. These read ONNX, so `mirror` presents a
torch program as ONNX. May import `surgery` and `host`.
"""

"""Shortens exporters' stack traces to the line that reports show, since in full they reveal local paths."""

import re

import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import all_graphs
from gsurg.surgery.graph.onnx.rows import source_of

_TRACE = "pkg.torch.onnx.stack_trace"
# The legacy exporter writes a doc string with a line `/folder/model.py(12): forward` for each frame.
_LEGACY_FOLDER = re.compile(r"^.*[/\\](?=[^/\\\n]+\.py\(\d+\): )", re.MULTILINE)
_QUOTED_FOLDER = re.compile(r'(?<=File ")[^"\n]*[/\\](?=[^"/\\\n]+", line \d)')


def shorten_traces(model: ir.Model) -> None:
    shortened: dict[str, str] = {}
    for node in (node for graph in all_graphs(model) for node in graph):
        if trace := node.metadata_props.get(_TRACE):
            if trace not in shortened:
                file, _, line = source_of(node).rpartition(":")
                shortened[trace] = file and f'File "{file}", line {line}'
            node.metadata_props[_TRACE] = shortened[trace]
        if node.doc_string:
            node.doc_string = _QUOTED_FOLDER.sub("", _LEGACY_FOLDER.sub("", node.doc_string))

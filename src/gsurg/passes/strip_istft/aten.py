"""`strip-istft` on a torch program."""

from dataclasses import replace

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes._shared.complex_numbers.splitter import Splitter
from gsurg.passes._shared.istft_head.head import Head
from gsurg.passes._shared.istft_head.search import Search, tell
from gsurg.passes._shared.istft_head.stacked import unstack
from gsurg.passes._shared.signal.mirror import Mirror
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import clone, set_outputs
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext, *, at: str) -> ExportedProgram:
    program = unstack(program)
    real = context.program.succeeded_by(Splitter(clone(program)).split())
    search, mirror = Search(context, at), Mirror(real)
    heads = search.heads(real, mirror)
    if not heads:
        raise search.nothing_to_strip()

    # The search needs real numbers. The cut needs them only if it lies within the complex part.
    wanted = {mirror.sources[value].name for head in heads for value in head.sources}
    if not wanted <= {node.name for node in program.graph.nodes if not nodes.is_complex(node)}:
        program = real.model
        context.note("split the complex numbers, since the cut lies among them")
    editor = Editor(program)
    by_name = {node.name: node for node in editor.graph.nodes}
    interface = Interface.of(program)
    outputs = dict(zip(interface.outputs, nodes.user_outputs(program), strict=True))
    for head in heads:
        sources = [by_name[mirror.sources[value].name] for value in head.sources]
        outputs = _cut(editor, head, sources, outputs, interface)
        context.bridge.after.append(head.step)
        context.changed("strip-istft", [head.step["input"], head.step["output"]])
        tell(head, context)
    set_outputs(program, list(outputs.values()))
    replace(interface, outputs=tuple(outputs)).attach(program)
    return editor.finish()


def _cut(
    editor: Editor, head: Head, sources: list[Node], outputs: dict[str, Node], interface: Interface
) -> dict[str, Node]:
    def fresh(name: str) -> str:
        return fresh(f"{name}_1") if name in outputs or name in interface.inputs else name

    step, end = head.step, outputs[head.step["output"]]
    step["input"] = fresh("spec")
    spec = sources[0]
    if len(sources) > 1 or spec.op == "placeholder":
        spec = editor.trace(lambda *parts: torch.cat(parts, head.axis), *sources, at=end)
    result = dict(
        (step["input"], spec) if name == step["output"] else (name, node) for name, node in outputs.items()
    )
    if head.length is not None:
        step["length"] = fresh(f"{step['input']}_length")
        length = head.length

        def measure(x: torch.Tensor) -> torch.Tensor:
            return (
                x.clone()
                if length.axis is None
                else torch.scalar_tensor(x.shape[length.axis], dtype=torch.int64)
            )

        result[step["length"]] = editor.trace(
            measure, interface.input_nodes(editor.program)[length.input], at=end
        )
    return result

"""Lets a recording reach a graph whose front end an earlier run has moved to the host."""

from collections.abc import Sequence
from dataclasses import dataclass

from gsurg.host.steps import Step, Steps, describe, renames
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.samples.playback import on_host

_ON_AUDIO = ("stft", "fbank", "normalize")
_NAMING_FIELDS = ("input", "output", "lengths")


@dataclass(frozen=True)
class HostFrontEnd:
    """The host steps that compute the graph's inputs. Arrays go by the graph's names throughout."""

    ports: list[Port]
    """What the steps and the graph take together."""
    steps: Steps
    graph_ports: Sequence[Port]

    @classmethod
    def of(cls, inherited: Steps, graph_ports: Sequence[Port]) -> "HostFrontEnd | None":
        before, ports = describe(inherited)["before"], {port.name: port for port in graph_ports}
        kept: list[Step] = []
        for index, step in reversed(list(enumerate(before))):
            names = renames(before[index + 1 :])
            step = step | {key: names.get(step[key], step[key]) for key in _NAMING_FIELDS if step.get(key)}
            if step.get("output", step.get("input")) in ports:
                kept.insert(0, step)
                ports = _taken_by(step, ports)
        if not any(step["step"] in _ON_AUDIO for step in kept):
            return None
        return cls(list(ports.values()), Steps(kept), graph_ports)

    def __call__(self, feeds: Arrays) -> Arrays:
        """Return the graph's inputs. Raises RunError."""
        arrays = on_host(self.steps.before, feeds)
        return {
            port.name: arrays[port.name] if port.name in feeds else arrays[port.name].astype(port.type)
            for port in self.graph_ports
            if port.name in arrays
        }


def _taken_by(step: Step, ports: dict[str, Port]) -> dict[str, Port]:
    """Return the ports in front of a step, given those behind it."""
    name, ports = step["input"], dict(ports)
    if "output" in step:
        del ports[step["output"]]
        ports = {name: Port(name, "float32", (1,) * step.get("time_axis", 1) + ("samples",))} | ports
    if lengths := step.get("lengths"):
        ports.setdefault(lengths, Port(lengths, "int64", (1,)))
    return ports

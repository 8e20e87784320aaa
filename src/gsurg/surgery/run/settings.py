"""How the user wants a run to be checked and written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import InputError
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.settings import SettingsGroup, setting


@dataclass(frozen=True)
class RunSettings(SettingsGroup):
    """Each is a flag of `gsurg apply` and a key of a recipe's job. Give `gsurg.apply` a keyword for it too."""

    samples: SampleSettings = field(default_factory=SampleSettings)
    verify: bool = setting("--no-verify", bool, "Skip the numeric checks.", default=True)
    external_data: bool = setting(
        "--external-data", bool, "Write the weights to a data file even if one file would hold them."
    )
    provider: Sequence[str] = setting(
        "--provider",
        str,
        "Check the result on this onnxruntime provider, such as cuda. Repeat it for a second choice.",
        metavar="NAME",
        repeats=True,
    )
    run: bool = setting(
        "--run", bool, "Run the result on the target's own runtime: wasm in Node.js, or WebGPU in Chromium."
    )
    run_dir: Path | None = setting("--run-dir", Path, "Where the report goes.  [default: OUTPUT.run]")
    save_inputs: Path | None = setting(
        "--save-inputs", Path, "Write --inputs as the final graph takes them, as .npy files.", metavar="DIR"
    )
    keep_stages: bool = setting("--keep-stages", bool, "Put each stage's model into the run folder.")
    trust_pt2: bool = setting("--trust-pt2", bool, "Load a .pt2 file even if that runs code from it.")

    def as_recipe(self) -> dict[str, Any]:
        """Give those that decide the result and are not at their defaults, as a recipe's keys."""
        keys = {"external_data": self.external_data, "provider": list(self.provider), "run": self.run}
        given = {key: value for key, value in keys.items() if value}
        return self.samples.as_recipe() | given | ({} if self.verify else {"verify": False})

    def runs_on(self, target: str | None) -> bool:
        """Tell whether the result is to be run on this target. Raises InputError if `run` makes no sense."""
        if self.run and target is None:
            raise InputError(
                "--run needs a runtime to run on. Name it with --target, such as --target webgpu."
            )
        if self.run and not self.verify:
            raise InputError("--run is a check, and --no-verify skips the checks. Keep one.")
        return self.run or (self.verify and target == "openvino")  # that has no table to look operators up in

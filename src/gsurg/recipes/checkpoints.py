"""Caches a run's state after each step of its plan.

Each stage's model goes through a file whether or not there is a cache. A resumed run therefore goes on from the
very same model as a fresh one, and ends in the same bytes.
"""

import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from gsurg.recipes.cache import Cache
from gsurg.surgery.errors import Error
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.protocol import Call
from gsurg.surgery.run.report import Stage
from gsurg.surgery.run.route import Leg
from gsurg.surgery.run.state import RunState
from gsurg.surgery.storage.scratch import Scratch

_MODELS = {"onnx": "model.onnx", "aten": "model.pt2"}
"""The levels that are stored. An edge program could be read back only by unpickling it, and a `.pte` is last."""
_STATE = "state.pickle"
_CARRIED = ("_seeds", "_may_fall_back", "runtime")
"""The attributes that a program inherits from the stage before it, and that its file does not hold."""
_ARRAYS = {"_frombuffer", "_reconstruct", "scalar", "dtype", "ndarray"}


class StageCache:
    def __init__(
        self, cache: Cache, scratch: Scratch, basis: Any, code: Mapping[int, Any], reads: set[str]
    ) -> None:
        """Key the first stage by `basis`, and each pass of the user's also by `code[id(call)]`.

        `reads` is the set to which the user's passes add what they read as they run.
        """
        self._cache, self._scratch, self._basis, self._code = cache, scratch, basis, code
        self._reads = reads
        self._legs_of: WeakKeyDictionary[Program, int] = WeakKeyDictionary()
        """For each stored program, the number of steps after which it was stored. The input has 0."""

    def resume(
        self, start: RunState, plan: Sequence[Leg], load: Callable[[Path], Program], kept: Path | None
    ) -> tuple[int, RunState] | None:
        self._load, self._input, self._kept, self._plan = load, start.program, kept, plan
        self._stored_of_kept: set[str] = set()
        self._program, self._stages = start.program, 1
        self._legs_of[start.program] = 0
        calls = [leg for leg in plan if isinstance(leg, Call)]
        # The samples of the first stage depend on these facts about later passes.
        looks_ahead = [
            any(c.declaration.new_inputs for c in calls),
            any(c.lowers for c in calls),
            [c.pins for c in calls if c.pins],
        ]
        self.data_files = start.program.files[1:]
        data = [self._cache.digest(file) for file in self.data_files]
        self._keys = [self._cache.key(self._basis, data, looks_ahead)]
        for leg in plan:
            step = [leg.name, leg.options, self._code.get(id(leg))] if isinstance(leg, Call) else leg.named
            self._keys.append(self._cache.key(self._keys[-1], step))

        for legs in reversed(range(len(self._keys))):
            if state := self._restore(legs):
                for stage in state.stages:
                    stage.figures["cached"] = True
                self._program, self._stages = state.program, len(state.stages)
                return legs, state
        return None

    def record(self, legs: int, state: RunState) -> None:
        program, new_stages = state.program, state.stages[self._stages :]
        (folder := self._scratch.path / f"stage-{legs}").mkdir()
        if self._left_it_alone(legs, new_stages, is_checked=state.verifier is not None):
            state.program = self._program
        elif program.level in _MODELS:
            try:
                program.save(folder / _MODELS[program.level], external_data=False)
                state.program = self._load(folder / _MODELS[program.level])
                state.program.follow(program)
                self._legs_of[program] = self._legs_of[state.program] = legs
            except Error:  # torch cannot store every program
                state.program = program
        self._program, self._stages = state.program, len(state.stages)

        try:
            _Pickler(pickled := io.BytesIO(), self._legs_of).dump(state)
        except _NotStored:
            return
        (folder / _STATE).write_bytes(pickled.getbuffer())
        reads = {name: self._cache.digest(name) for name in self._reads}
        files = {file.name: file for file in folder.iterdir()} | self._newly_kept()
        self._cache.store(self._keys[legs], files, {"keeps": self._kept is not None}, reads)
        (folder / _STATE).unlink()

    def _left_it_alone(self, legs: int, stages: Sequence[Stage], *, is_checked: bool) -> bool:
        """Tell whether the program from before this step can stand for its result, which spares storing one."""
        if not stages:
            return True
        # Without checks, a pass works in place. A user's pass may edit what no status counts, such as doc strings.
        if not is_checked or id(self._plan[legs - 1]) in self._code:
            return False
        return all(stage.status == "unchanged" for stage in stages)

    def _restore(self, legs: int) -> RunState | None:
        entry, folder = self._cache.find(self._keys[legs]), self._scratch.path / f"resumed-{legs}"
        if entry is None or not entry.copy_to(folder, [_STATE]):
            return None
        programs = {0: self._input}

        def program(index: int) -> Program:
            if index not in programs:
                holder, place = self._cache.find(self._keys[index]), folder / str(index)
                names = (
                    [name for name in holder.files if name != _STATE and "/" not in name] if holder else []
                )
                if not (holder and names and holder.copy_to(place, names)):
                    raise _NotStored
                programs[index] = self._load(place / next(name for name in names if name in _MODELS.values()))
                self._legs_of[programs[index]] = index
            return programs[index]

        try:
            with (folder / _STATE).open("rb") as file:
                state: RunState = _Unpickler(file, program).load()
        except _NotStored:
            return None
        if not self._restore_kept(legs):
            return None
        self._reads.update(entry.reads)
        return state

    def _newly_kept(self) -> dict[str, Path]:
        """List the files that the run folder has gained since the last step. Each lies in a subfolder."""
        kept = self._kept
        files = {file.relative_to(kept).as_posix(): file for file in kept.glob("*/*")} if kept else {}
        new = {name: file for name, file in files.items() if name not in self._stored_of_kept}
        self._stored_of_kept.update(new)
        return new

    def _restore_kept(self, legs: int) -> bool:
        if self._kept is None:
            return True
        entries = [entry for entry in map(self._cache.find, self._keys[: legs + 1]) if entry]
        if sum(entry.facts["keeps"] for entry in entries) <= legs:
            return False
        if not all(entry.copy_to(self._kept, [n for n in entry.files if "/" in n]) for entry in entries):
            return False
        self._newly_kept()
        return True


class _NotStored(Exception):
    """The state holds something that the cache cannot store or give back."""


class _Pickler(pickle.Pickler):
    """Pickles a run's state, with each program as a reference to the entry that holds its file."""

    def __init__(self, file: Any, legs_of: Mapping[Program, int]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._legs_of = legs_of

    def persistent_id(self, value: Any) -> Any:
        if Program not in type(value).__mro__:  # isinstance is slow on an abstract class
            return None
        if value not in self._legs_of:
            raise _NotStored
        return self._legs_of[value], {key: held for key, held in vars(value).items() if key in _CARRIED}


class _Unpickler(pickle.Unpickler):
    """Builds arrays and gsurg's own records, and calls nothing else."""

    def __init__(self, file: Any, program: Callable[[int], Program]) -> None:
        super().__init__(file)
        self._program = program

    def persistent_load(self, reference: Any) -> Program:
        program = self._program(reference[0])
        vars(program).update(reference[1])
        return program

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _ARRAYS:
            return super().find_class(module, name)
        if (
            module.startswith(("gsurg.surgery.", "gsurg.host.", "ml_dtypes", "collections", "pathlib"))
            and "." not in name
        ):
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise _NotStored

"""Drives the inspector by keys, and reads its screen."""

import asyncio
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path

from gsurg.inspect.app.inspector import Inspector
from gsurg.inspect.app.stage_data import StageData
from gsurg.inspect.remote import Remote
from gsurg.inspect.workbench import Workbench, WorkbenchSettings
from gsurg.recipes.draft import Draft
from gsurg.surgery.run.settings import RunSettings

SMALL, LARGE = (80, 24), (150, 50)


def synchronous(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    async def press(self, *keys):
        await self.pilot.press(*keys)
        return await self.look()

    async def look(self):
        """Wait for all work to end, and return the screen's text."""
        while True:
            await asyncio.gather(*(worker.wait() for worker in self.app.workers), return_exceptions=True)
            await self.pilot.pause()
            await self.pilot.pause()
            if all(worker.is_finished for worker in self.app.workers):
                return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def value(self):
        return self.app.detail.names()[1]


@asynccontextmanager
async def inspecting(*paths, size=LARGE, **flags):
    paths, settings = [*map(Path, paths)], RunSettings.of(flags)
    with Remote(WorkbenchSettings(paths, settings.samples)) as remote:
        stages = remote.call(Workbench.snapshots, progress=lambda *_: None)
        app = Inspector(StageData(stages, remote), lambda: Draft.of(paths[-1], stages, settings, None))
        async with app.run_test(size=size, notifications=True) as pilot:
            user = User(app, pilot)
            await user.look()
            yield user

"""Finds Node.js and Chromium, and fetches onnxruntime-web into gsurg's cache."""

import os
import shutil
import subprocess
from pathlib import Path

from gsurg.surgery.errors import InputError, brief
from gsurg.surgery.storage.scratch import Scratch, cache_folder

VERSION = "1.31.1"
_BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    r"%ProgramFiles%\Google\Chrome\Application\chrome.exe",
    r"%ProgramFiles(x86)%\Microsoft\Edge\Application\msedge.exe",
)


def node() -> str:
    if found := shutil.which("node"):
        return found
    raise InputError(
        "--run needs Node.js for onnxruntime-web, and `node` is not on the PATH. Install version 20 or later."
    )


def chromium() -> str:
    named = os.environ.get("CHROMIUM")
    for name in [named] if named else _BROWSERS:
        if found := shutil.which(os.path.expandvars(name)):
            return found
    where = f"CHROMIUM={named} is no program" if named else "none is on the PATH"
    raise InputError(
        f"--run needs Chromium or Chrome for WebGPU, and {where}. Install one, or set CHROMIUM to its path."
    )


def package() -> Path:
    """Return the folder of the npm package, which is fetched on first use."""
    home = cache_folder() / f"onnxruntime-web-{VERSION}"
    folder = home / "node_modules" / "onnxruntime-web"
    if (folder / "package.json").is_file():
        return folder
    if not (npm := shutil.which("npm")):
        raise InputError(
            "--run fetches onnxruntime-web with npm, which is not on the PATH. Install it with Node.js."
        )
    home.parent.mkdir(parents=True, exist_ok=True)
    with Scratch(home.parent) as scratch:  # a fetch that is cut off must not look whole
        (fetched := scratch.path / "package").mkdir()
        options = [
            "--prefix",
            str(fetched),
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
        ]
        done = subprocess.run(
            [npm, "install", *options, f"onnxruntime-web@{VERSION}"],
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise InputError(
                f"npm could not fetch onnxruntime-web {VERSION}: {brief(Exception(done.stderr))}. "
                f"Check the network, or copy {home} from a machine that has it."
            )
        if not (folder / "package.json").is_file():  # another run may have been quicker
            shutil.rmtree(home, ignore_errors=True)
            fetched.rename(home)
    return folder

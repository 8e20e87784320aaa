from pathlib import Path

import onnx
import pytest

from support.onnx_tools import two_layers


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Runs a recipe beside a small `in.onnx`, with a cache of its own."""
    monkeypatch.setenv("GSURG_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(two_layers(), "in.onnx")

    def invoke(recipe, *arguments):
        if recipe is not None:
            Path("gsurg.toml").write_bytes(recipe if isinstance(recipe, bytes) else recipe.encode())
        return cli("run", "gsurg.toml", "--json", *arguments)

    return invoke

"""Runs every `gsurg` command in the manual's shell blocks, on small stand-ins for the files that they name."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

import gsurg
from support.onnx_tools import VOC, model, noise

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TORCH_MODELS = ROOT / "tests/support/doc_models.py"


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def commands(block):
    lines = (line.removeprefix("$ ") for line in block.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gsurg ")]


def plain(path):
    source = model(
        """g (float[B,80,T] mel) => (float[B,T,64] a, float[B,T,64] b) {
            features = Transpose<perm=[0,2,1]>(mel)  hidden = MatMul(features, w)
            a = Relu(hidden)  b = MatMul(a, v) }""",
        w=noise(80, 64), v=noise(64, 64),
    )  # fmt: skip
    source.graph.node[1].name = "/wavlm/feature_extractor/MatMul"
    onnx.save(source, path)


def detector(path):
    source = model(
        """g (float[B,T] input, float[B,8] state, int64 sr) => (float[B,8] y, float[B,8] stateN) {
            level = ReduceMean(input, axes)  heard = MatMul(level, w)  rate = Cast<to=1>(sr)  y = Div(heard, rate)
            both = Add(heard, state)  stateN = Tanh(both) }""",
        w=noise(1, 8),
        axes=[1],
    )
    onnx.save(source, path)


def torch_layers(path):
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Conv1d(4, 4, 3, padding="same", padding_mode="reflect"), torch.nn.Linear(64, 64)
    torch.export.save(
        torch.export.export(torch.nn.Sequential(*layers).eval(), (torch.randn(1, 4, 64),)), path
    )


def samples(path):
    path.mkdir()
    for seed in range(3):
        np.savez(path / f"{seed}.npz", mel=noise(1, 80, 100 + seed, seed=seed))


STAND_INS = {
    r"dist/voc\.(meta\.json|onnx)": lambda path: gsurg.apply(
        VOC, ["strip-istft"], "dist/voc.onnx", verify=False
    ),
    r"(examples/)?voc\.onnx": lambda path: shutil.copy(VOC, path),
    r"(encoder|front)\.onnx": lambda path: onnx.save(
        model("g (float[B,80,T] x) => (float[B,80,T] y) { y = Tanh(x) }"), path
    ),
    r"vad\.onnx": detector,
    r"raw\.pt2": lambda path: gsurg.export(
        f"{TORCH_MODELS}:load", "latent=f32[1,T=8..100,64]", path, module="decoder"
    ),
    r"[\w.]+\.onnx": plain,
    r"\w+\.pt2": torch_layers,
    r"\w+\.py": lambda path: shutil.copy(TORCH_MODELS, path),
    r"\w+\.npz": lambda path: np.savez(path, mel=noise(1, 80, 30)),
    r"\w+\.wav": lambda path: soundfile.write(path, noise(16000) / 8, 16000),
    r"samples/": samples,
}


def provide(words):
    for before, word in zip(["", *words], words, strict=False):
        name = re.split("[:,]", word.removeprefix("join:"))[0]
        build = next((build for pattern, build in STAND_INS.items() if re.fullmatch(pattern, name)), None)
        if build and before != "-o" and not Path(name).exists():
            Path(name).parent.mkdir(exist_ok=True)
            build(Path(name))


BLOCKS = [
    pytest.param(page, found, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, block in enumerate(blocks(page, "sh", "console"))
    if (found := commands(block))
]


@pytest.mark.parametrize(("page", "lines"), BLOCKS)
@pytest.mark.slow
def test_the_commands_run(cli, page, lines):
    for source in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", source):
            Path(named[1]).write_text(source)
    for recipe in [text for text in blocks(page, "toml") if text.startswith("[jobs.")][:1]:
        Path("gsurg.toml").write_text(recipe)
        provide(re.findall(r'^(?:model|inputs) = "(.+)"', recipe, re.MULTILINE))
    for words in lines:
        provide(words)
        outcome = cli(*words)
        assert outcome.code == 0 or (outcome.code == 1 and words[0] == "check"), (words, outcome.err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "code", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}, (
                file
            )

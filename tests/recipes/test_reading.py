"""A recipe is checked whole before any work, and each mistake comes with its line."""

import os
import tomllib
import unicodedata
from pathlib import Path

import pytest

from gsurg.recipes import text
from gsurg.recipes.reader import Reader

GOOD = '[jobs.first]\nmodel = "in.onnx"\noutput = "first.onnx"\n\n[jobs.a]\n'
JOB = 'model = "in.onnx"\noutput = "a.onnx"\n'
"""With GOOD before it, it ends on line 7."""


@pytest.mark.parametrize(
    ("rest", "line", "cause"),
    [
        (JOB + "pases = []", 8, "Did you mean 'passes'"),
        (JOB + 'passes = [\n  "optimize",  # a "comment"\n  "optimise",\n]', 10, "Did you mean 'optimize'"),
        (
            JOB + 'passes = [\n  "fold",\n  { name = "int4", blocksize = 32 },\n]',
            10,
            "Did you mean 'block_size'",
        ),
        (
            JOB + '[[jobs.a.passes]]\nname = "fold"\n[[jobs.a.passes]]\nname = "int4"\nbits = 3',
            12,
            "3 is not allowed",
        ),
        (JOB + 'passes = ["int4:bit=8"]', 8, "Did you mean 'bits'"),
        (JOB + "passes = [{ bits = 8 }]", 8, "a pass is"),
        (JOB + 'passes = ["mine.py:run"]', 8, "mine.py does not exist"),
        (JOB + 'passes = ["fit-xnnpack"]', 8, "works on edge"),
        (JOB + "[jobs.a.expect]\nmax_mb = 1\nmin_srn = 3", 10, "Did you mean 'min_snr'"),
        (JOB + 'expect.max_mb = "40"', 8, "Leave out the quotes"),
        (JOB + "expect = { min_snr = nan }", 8, "takes a number"),
        (JOB + "expect = { max_error = 1e-4, warn_error = 1e-3 }", 8, "never warn"),
        (JOB + "verify = false\nexpect = { min_snr = 3 }", 9, "verify = false"),
        (JOB + 'expect = { inputs = ["x=f33[1]"] }', 8, "NAME=TYPE[SIZES]"),
        (JOB + "sample_rate = 0", 8, "sample_rate should be greater than or equal to 1"),
        (JOB + "sample_rate = true", 8, "takes a whole number"),
        (JOB + "expect = 3", 8, "takes a table"),
        (JOB + "expect = { min_cosine = 1.1 }", 8, "less than or equal to 1"),
        (JOB + 'provider = [\n  "cpu",\n  3,\n]', 10, "provider takes text"),
        ('output = "a.onnx"\n[jobs.a.export]\nmodel = "m:f"\ndtype = "half"', 9, "no dtype 'half'"),
        ('output = "a.onnx"\n[jobs.a.export]\nmodel = "m:f"\nmodul = "a"', 9, "Did you mean 'module'"),
        (JOB + 'target = "webgl"', 8, "Did you mean 'web"),
        (JOB + 'target = "xnnpack"', 8, "runs .pte files"),
        (JOB + 'dims = { T = "many" }', 8, "no size or range"),
        (JOB + 'inputs = "nowhere"', 8, "nowhere does not exist"),
        (JOB + 'from = "first"', 8, "one of model, export and from"),
        (JOB + "verify = False", 8, "lower case"),
        (JOB + 'output = "b.onnx"', 8, "twice"),
        (JOB + "expect = {\n  max_mb = 4 }", 8, "one line"),
        ('model = "in.onnx"', 5, "has no output"),
        ('model = "gone.onnx"\noutput = "a.onnx"', 6, "gone.onnx does not exist"),
        ('model = "in.onnx"\noutput = "a.bin"', 7, "picks the format"),
        ('model = "in.onnx"\noutput = "./in.onnx"', 7, "replace its own input"),
        ('model = "in.onnx"\noutput = "first.onnx"', 7, "'first' has the same output"),
        ('from = "frist"\noutput = "a.onnx"', 6, "Did you mean 'first'"),
        ('from = "b"\noutput = "a.onnx"\n[jobs.b]\nfrom = "a"\noutput = "b.onnx"', 7, "wait for each other"),
        ('output = "a.onnx"\nexport = { model = "m.py:f", input = "x=f32[1" }', 7, "NAME=TYPE[SIZES]"),
        ('output = "a.onnx"\nexport = { model = "m.py:f", inputs = "x=f32[1]" }', 7, "without the s"),
        ('output = "a.pte"\nexport = { model = "m.py:f", opset = 17 }', 7, "are for ONNX"),
        ('output = "a.onnx"\nexport = { model = "m.py:f", input = "x=f32[1]" }', 7, "m.py does not exist"),
        (r'model = "C:\Users\me\in.onnx"', 6, "backslash"),
        (
            'output = "a.onnx"\n' + r'model = "nets\best.onnx"',
            7,
            "backslash",
        ),  # valid TOML, with a backspace in it
        (JOB + r'inputs = "samples\"', 8, "backslash"),
        ("model = \u201cin.onnx\u201d", 6, "curly quotes"),
        ("model = in.onnx", 6, "needs quotes"),
    ],
)
def test_a_mistake_exits_2_with_its_line_before_any_work(rest, line, cause, run):
    outcome = run(GOOD + rest + "\n")
    assert outcome.code == 2 and f"gsurg.toml, line {line}: " in outcome.err and cause in outcome.err
    assert sorted(os.listdir()) == ["gsurg.toml", "in.onnx"]


@pytest.mark.parametrize(
    ("recipe", "arguments", "cause"),
    [
        ("version = 2\nfuture = 1\n" + GOOD + JOB, [], "newer gsurg"),
        ("", [], "no jobs"),
        ("```toml\n" + GOOD + JOB + "```", [], "Markdown fence"),
        ("[job.a]\n" + JOB, [], "Did you mean 'jobs'"),
        (b"\x08\x0a\x12\x00\xff\x00", [], "not text"),
        (None, [], "cannot read the recipe"),
        (GOOD + JOB, ["--only", "firts"], "Did you mean 'first'"),
        (GOOD + JOB, ["--junit", "in.onnx"], "needs that file"),
    ],
)
def test_other_bad_input(recipe, arguments, cause, run):
    outcome = run(recipe, *arguments)
    assert outcome.code == 2 and cause in outcome.err and not Path("first.onnx").exists()


def test_an_option_of_the_users_own_pass_is_checked_too(run):
    Path("mine.py").write_text("def scale(model, gain: float = 1.0): pass")
    outcome = run(GOOD + JOB + 'passes = [{ name = "mine.py:scale", gian = 2 }]')
    assert outcome.code == 2 and "line 8" in outcome.err and "Did you mean 'gain'" in outcome.err


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(encoding, newline, tmp_path):
    model = Path(unicodedata.normalize("NFD", "modèles"), "new.onnx")  # as macOS spells it
    (tmp_path / model.parent).mkdir()
    (tmp_path / model).touch()
    lines = [
        '[jobs."voix é"]',
        r"model = 'modèles\new.onnx'",
        'output\u00a0=\u00a0"dist\\\\été.onnx"  # déjà',
    ]
    (tmp_path / "r.toml").write_bytes(newline.join(lines).encode(encoding))
    recipe = Reader(tmp_path / "r.toml").recipe
    assert (recipe.jobs["voix é"].source, recipe.jobs["voix é"].output) == (model, Path("dist/été.onnx"))
    assert bool(recipe.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_short_file_with_any_one_word_is_read_right(encoding, tmp_path):
    words = list(bytes(range(128, 256)).decode("cp1252", "ignore"))
    if encoding != "cp1252":
        words += ["модель", "日本語", "音声" * 100, "🙂", "Ã©"]
    for word in words:
        for end in ("", "\n"):  # bytes in even number could be UTF-16
            (tmp_path / "r.toml").write_bytes(f"[jobs.a]\nmodel = 'm{word}.onnx'{end}".encode(encoding))
            assert text.read(tmp_path / "r.toml").values == {"jobs": {"a": {"model": f"m{word}.onnx"}}}


def test_a_comment_in_another_code_page_does_no_harm(tmp_path):
    (tmp_path / "r.toml").write_bytes("# 音声、モデル\n[jobs.a]\nverify = true".encode("shift_jis"))
    file = text.read(tmp_path / "r.toml")
    assert file.values == {"jobs": {"a": {"verify": True}}} and "not UTF-8" in file.notes[0]


def test_every_value_of_awkward_toml_gets_its_own_line(tmp_path):
    source = """
    "a.b" . 'c]' = 2  # [not.a.table]
    text = '''one
    x = "y" ]'''
    when = 1979-05-27 07:32:00
    nested = [ [ 6, "]", ], { k = 6, "q=".r = [
      7 ] }, \"\"\"a\\
      ""b\"\"\"\"\",
      9,
    ]
    [[many]]
    [[many]]
    k = 13
    """
    (tmp_path / "t.toml").write_text(source)
    document = text.read(tmp_path / "t.toml")

    def numbers(value, key=()):
        if isinstance(value, dict | list):
            for name, each in value.items() if isinstance(value, dict) else enumerate(value):
                yield from numbers(each, (*key, name))
        elif isinstance(value, int):
            yield document.lines[key], value

    assert document.values == tomllib.loads(source)
    assert list(numbers(document.values)) == [(n, n) for n in (2, 6, 6, 7, 9, 13)]


def test_only_takes_patterns_and_brings_what_a_job_needs(run):
    recipe = """[jobs]
    voc-int4 = { from = "voc", output = "c.onnx" }
    voc-fp16 = { model = "./b.onnx", output = "d.onnx" }
    lm = { model = "in.onnx", output = "a.onnx" }
    voc = { model = "in.onnx", output = "b.onnx" }
    """
    assert run(recipe, "--list").json["jobs"] == ["voc", "voc-int4", "voc-fp16", "lm"]
    assert run(None, "--list", "--only", "*16").json["jobs"] == ["voc", "voc-fp16"]
    assert run(None, "--list", "--only", "lm,voc").json["jobs"] == ["voc", "lm"]

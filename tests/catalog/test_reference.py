"""The docs' reference comes from the declarations."""

from pathlib import Path

from gsurg.catalog import builtin, reference


def test_the_pass_reference_is_current():
    assert (Path(__file__).parents[2] / "docs" / "passes.md").read_text() == reference.markdown(
        builtin.PASSES
    ), "run `make docs`"

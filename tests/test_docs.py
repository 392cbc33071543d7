"""The manual's examples run, and its reference is complete."""

import dataclasses
import re
from pathlib import Path

import pytest

import gwm_jax as gwm
from gwm_jax.config import Config

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLES = {
    f"{page.name} {number}": code
    for page in sorted(DOCS.glob("*.md"))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_examples_run_and_print(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out


def test_the_reference_names_every_setting_and_public_name():
    text = (DOCS / "reference.md").read_text()
    names = [field.name for field in dataclasses.fields(Config)] + gwm.__all__
    names += gwm.groups.__all__ + gwm.losses.__all__ + gwm.metrics.__all__
    assert [n for n in names if f"`{n}`" not in text and f"--{n}" not in text] == []

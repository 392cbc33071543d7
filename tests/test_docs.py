"""The manual's reference is complete and its links lead somewhere. test_wheel runs its examples."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import gwm_jax as gwm
from gwm_jax.settings import TABLE

ROOT = Path(__file__).parents[1]


def test_the_reference_names_every_setting_and_public_name():
    text = (ROOT / "docs" / "reference.md").read_text()
    names = [*TABLE, *gwm.__all__, *gwm.methods.__all__, *gwm.control.__all__]
    names += gwm.groups.__all__ + gwm.losses.__all__ + gwm.metrics.__all__
    names += gwm.nets.__all__ + gwm.jax_envs.__all__
    assert [n for n in names if f"`{n}`" not in text and f"--{n}" not in text] == []


def test_links_lead_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in slugs, (page.name, anchor)


@pytest.mark.slow
def test_the_api_reference_has_every_public_name_and_no_internal_one(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs" / "api.py", tmp_path], check=True)
    for module in (gwm, gwm.groups, gwm.losses, gwm.metrics, gwm.methods, gwm.control, gwm.nets):
        page = (tmp_path / f"{module.__name__.replace('.', '/')}.html").read_text()
        names = [n for n in module.__all__ if not isinstance(getattr(module, n), type(gwm))]
        assert [name for name in names if f'<section id="{name}">' not in page] == []
        assert "Internal:" not in page

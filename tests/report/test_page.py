import re

import gwm_jax as gwm


def test_the_page_is_self_contained_and_explains_the_actions(torus_run):
    page = (torus_run.path / "report.html").read_text()
    assert "action 1 turns circle 1 by 2π/5.00" in page
    assert "no change" in page
    sources = re.findall(r'(?:src|href)="(.{22})', page)
    assert len(sources) >= 3
    assert set(sources) == {"data:image/png;base64,"}


def test_users_text_stays_text(tmp_path):
    term = gwm.losses.Term(lambda group, x: x.z**2)
    folder = tmp_path / "<script>"
    gwm.train(gwm.World("passage"), steps=2, losses={"<b>$\\x$": term}, out=folder)
    page = (folder / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page

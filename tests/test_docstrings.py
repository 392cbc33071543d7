"""The examples in public docstrings run, and print what they say."""

import doctest
import inspect

import pytest

import gwm_jax as gwm

MODULES = gwm, gwm.groups, gwm.losses, gwm.metrics, gwm.methods, gwm.control
PUBLIC = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
EXAMPLES = {name: v for name, v in PUBLIC.items() if ">>>" in (v.__doc__ or "")}


def test_every_public_function_has_an_example():
    assert FUNCTIONS.keys() - EXAMPLES.keys() == set()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(EXAMPLES[name].__doc__, {}, name, None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0

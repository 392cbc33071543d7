"""The one exception that means "your input", not "our bug"."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """A mistake in data, settings or paths. The message names the cause and the remedy."""


@contextlib.contextmanager
def needs_extra(extra: str, task: str) -> Iterator[None]:
    """Explains an import that fails because an optional dependency is absent."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{task} needs the package {error.name}. Install gwm_jax with its `{extra}` extra: "
            f"pip install '.[{extra}]' in a clone."
        ) from error

"""The one exception that means "your input", not "our bug"."""


class InputError(ValueError):
    """A mistake in data, settings or paths. The message names the cause and the remedy."""

"""Chooses the command, and turns a user's mistake into one message and exit status 2."""

import gc
import sys
from collections.abc import Sequence

from absl import flags

from gwm_jax.cli import process
from gwm_jax.cli.commands import COMMANDS
from gwm_jax.errors import InputError

_HELP = {"-h", "--help", "--helpfull", "help"}


def main(argv: Sequence[str]) -> int:
    """Runs `gwm` with these arguments, and returns its exit status."""
    if not argv or argv[0] in _HELP:
        lines = [f"  {name:<10}{command.summary}" for name, command in COMMANDS.items()]
        print("Usage: gwm COMMAND [--flag=value ...]", "", *lines, sep="\n")
        print("\n`gwm COMMAND --help` lists a command's flags.")
        return 0 if argv else 2
    name = argv[0]
    try:
        if name not in COMMANDS:
            raise InputError(f"There is no command {name!r}; choose from {', '.join(COMMANDS)}.")
        command, values = COMMANDS[name], flags.FlagValues()
        command.define(values, argv)
        if _HELP & set(argv):
            lines = [f"  --{flag:<13}{values[flag].help}" for flag in values]
            print(f"gwm {name}: {command.summary}", "", *lines, sep="\n")
            return 0
        if stray := values(list(argv))[1:]:
            raise InputError(f"{stray[0]!r} is not a flag. Write --name=value.")
        process.configure_logging()
        command.run(values)
    except flags.Error as error:
        print(f"gwm: {error}\n`gwm {name} --help` lists the flags.", file=sys.stderr)
        return 2
    except (InputError, OSError) as error:
        print(f"gwm: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("gwm: interrupted.", file=sys.stderr)
        return 130
    return 0


def run() -> None:
    """The console script."""
    process.configure_output()
    status = main(sys.argv[1:])
    gc.freeze()  # or Python would search all of JAX's objects for garbage before it left
    sys.exit(status)

"""Each command's flags, and the library call that they become."""

import ast
import contextlib
import json
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

import gwm_jax as gwm
from gwm_jax.cli import process
from gwm_jax.errors import InputError
from gwm_jax.settings import AGENTS, TABLE, require_known
from gwm_jax.threads import cores

_LOG = logging.getLogger(__name__)


class Command(NamedTuple):
    summary: str
    define: Callable[[flags.FlagValues, Sequence[str]], None]
    run: Callable[[flags.FlagValues], None]


def _define(values: flags.FlagValues, kind: str, **helps: str) -> None:
    for name, text in helps.items():
        getattr(flags, f"DEFINE_{kind}")(name, None, text, flag_values=values)


def _require(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if not values[name].value:
            raise InputError(f"--{name} is missing: {values[name].help}")


def _define_world(values: flags.FlagValues) -> None:
    _define(
        values,
        "string",
        env="A built-in world, such as torus, minigrid, vizdoom or shapes, or a Gymnasium id.",
    )
    _define(
        values,
        "integer",
        size="The world's size: cells along a side, or map units for vizdoom.",
        library="The number of objects from which shapes and rush_hour make their scenes.",
        transitions="Steps of a random policy. Without it, a small world gives each pair once.",
        seed="The seed of the collected data (default 0).",
        workers="Processes that collect from a slow engine (default: one for each core).",
    )
    _define(values, "multi_string", option="Another option of the world, as in --option=turn=20.")


def _world(values: flags.FlagValues) -> "gwm.World":
    options: dict[str, Any] = {n: values[n].value for n in ("size", "library") if values[n].present}
    for name, text in _assignments("option", values.option):
        if name in ("name", "transitions", "seed", "workers"):
            raise InputError(f"{name} is no option of a world. It has a flag of its own.")
        options[name] = text
        with contextlib.suppress(ValueError, SyntaxError):
            options[name] = ast.literal_eval(
                text.capitalize() if text in ("true", "false") else text
            )
    if "keys" in values and values["keys"].value:
        options["keys"] = tuple(values["keys"].value)
    workers = min(cores(), 16) if values.workers is None else values.workers
    return gwm.World(
        values.env,
        transitions=values.transitions,
        seed=values.seed or 0,
        workers=workers,
        **options,
    )


def _assignments(flag: str, entries: Sequence[str] | None) -> list[tuple[str, str]]:
    for entry in entries or ():
        if "=" not in entry:
            raise InputError(f"--{flag} has {entry!r}; write NAME=VALUE.")
    return [entry.partition("=")[::2] for entry in entries or ()]


def _define_keys(values: flags.FlagValues) -> None:
    _define(values, "list", keys="The entries of dictionary observations to use (default: all).")


def _define_data(values: flags.FlagValues, more: str = "") -> None:
    _define(
        values,
        "string",
        data=f"An .npz, HDF5, CSV or Parquet file, a folder, or a Minari id.{more}",
    )
    _define_keys(values)
    _define(
        values,
        "multi_string",
        columns="ROLE=NAME,... for obs, action, time, episode, state or reward; * matches.",
        assume="How to read what the log leaves open, as in --assume=action=led_here.",
    )


def _data(values: flags.FlagValues) -> "gwm.Transitions":
    columns: dict[str, list[str]] = {}
    for role, names in _assignments("columns", _split_at_names(values.columns)):
        columns.setdefault(role.strip().lower(), []).extend(names.split(","))
    for flag in ("run", "start"):
        if flag in values and values[flag].value:
            columns = _columns_of_run(values, Path(getattr(values, flag))) | columns
    assume = dict(_assignments("assume", _split_at_names(values.assume)))
    return gwm.load_data(values.data, keys=values["keys"].value, columns=columns, assume=assume)


def _columns_of_run(values: flags.FlagValues, run: Path) -> dict[str, list[str]]:
    """Those that the run was trained on, if the data has them too."""
    from gwm_jax.data.files import column_names
    from gwm_jax.data.layouts.steps import NO_ACTION
    from gwm_jax.runs.folder import Record

    record = Record.read(run)
    known = {"obs": record.observations.columns, "action": record.actions.columns}
    has = column_names(Path(values.data)) if any(known.values()) else set()
    found = {role: list(own) for role, own in known.items() if own and set(own) <= has}
    return found | ({"action": []} if known["action"] == (NO_ACTION,) else {})


def _split_at_names(entries: Sequence[str] | None) -> list[str]:
    """Parts "obs=x,y,action=a" into its two assignments."""
    return [each for entry in entries or () for each in re.split(r",(?=\s*\w+=)", entry)]


def _inspect(values: flags.FlagValues) -> None:
    from gwm_jax.data import summary

    _require(values, "data")
    with process.quietly():  # the table repeats each warning
        data = _data(values)
    print("\n".join(f"{topic:<14}{text}" for topic, text in summary.facts(data)))


def _define_collect(values: flags.FlagValues, _: Sequence[str]) -> None:
    _define_world(values)
    _define_keys(values)
    _define(values, "string", out="The .npz file to write.")


def _collect(values: flags.FlagValues) -> None:
    from gwm_jax.data.saving import require_new
    from gwm_jax.envs.workers import exit_on_sigterm

    _require(values, "env", "out")
    require_new(Path(values.out))
    with exit_on_sigterm():
        data = _world(values).collect(progress=True)
        gwm.save_data(data, values.out)
    print(f"Wrote {len(data)} transitions to {values.out}")


_TRAIN_FLAGS = {
    "string": {
        "latent": "Factors joined by x, as in S1xR2, or auto. For objects, one slot.",
        "model": "group, belief, rigid, howm, flat, prae or another (default: by the data).",
        "preset": "default, or paper for the published settings.",
        "split": "Hold out whole pairs, episodes, time or scenes (default: inferred).",
        "actions": "discrete or continuous (default: inferred).",
        "memory": "on, off or auto (default): a belief, for hidden speeds or views that recur.",
        "start": "A run or a saved model to go on from, with more steps or on new data.",
    },
    "integer": {
        "seeds": "How many seeds, each with its own split (default 1).",
        "restarts": "Tries for each seed; the lowest training loss is kept (default 1).",
        "steps": "Updates in the main phase.",
        "stack": "Frames in one observation, in place of memory (default 1).",
    },
    "float": {"holdout": "The share to hold out; 0 trains on everything (default 0.1 or 0.2)."},
}


def _define_config(values: flags.FlagValues, argv: Sequence[str]) -> None:
    from ml_collections import config_dict, config_flags

    for argument in argv:
        # ml_collections would answer an unknown setting with a traceback.
        if match := re.match(r"--?(?:no)?config\.([^=]*)", argument):
            require_known([match[1]])
    text = "Any other setting, as in --config.temperature=0.5."
    defaults = config_dict.ConfigDict({name: each.kind() for name, each in TABLE.items()})
    config_flags.DEFINE_config_dict("config", defaults, text, values, sys_argv=list(argv))


def _config(values: flags.FlagValues) -> dict[str, Any]:
    from ml_collections import config_flags

    return dict(config_flags.get_override_values(values["config"]))


def _define_train(values: flags.FlagValues, argv: Sequence[str]) -> None:
    _define_world(values)
    _define_data(values)
    _define(values, "string", out="The run's folder; new, or to resume.")
    for kind, helps in _TRAIN_FLAGS.items():
        _define(values, kind, **helps)
    _define(values, "list", losses="Weights to change, as in volume=0,entropy=0.5.")
    _define(values, "multi_string", sweep="Values to try, as in --sweep=temperature=0.5,1,2.")
    _define(values, "boolean", tensorboard="Write each loss term into OUT/tensorboard.")
    _define(values, "string", coordinator="For many hosts: the first one's HOST:PORT.")
    _define(
        values,
        "integer",
        processes="How many processes there are.",
        process="This one's number, from 0.",
    )
    _define_config(values, argv)


def _train(values: flags.FlagValues) -> None:
    _require(values, "out")
    if bool(values.env) == bool(values.data):
        raise InputError("Give exactly one of --env=NAME and --data=PATH.")
    for name in ("size", "library", "transitions", "seed", "option"):
        if values.data and values[name].present:
            raise InputError(f"--{name} describes a world, so it goes with --env, not --data.")
    if values.data and values["workers"].present:
        _LOG.warning("Only collection reads --workers, so with --data it has no effect.")
    for name in ("columns", "assume"):
        if values.env and values[name].present:
            raise InputError(f"--{name} describes a log, so it goes with --data, not --env.")
    try:
        losses = {name: float(weight) for name, weight in _assignments("losses", values.losses)}
    except ValueError as error:
        raise InputError(f"--losses takes NAME=WEIGHT,...: {error}") from error
    try:
        sweep = {n: list(map(float, v.split(","))) for n, v in _assignments("sweep", values.sweep)}
    except ValueError as error:
        raise InputError(f"--sweep takes NAME=NUMBER,...: {error}") from error
    data = _world(values) if values.env else _data(values)
    process.configure_jax()
    process.join_hosts(values.coordinator, values.processes, values.process)
    run = gwm.train(
        data,
        **{name: values[name].value for helps in _TRAIN_FLAGS.values() for name in helps},
        losses=losses,
        sweep=sweep,
        config=_config(values),
        out=values.out,
        progress=True,
        tensorboard=bool(values.tensorboard),
    )
    print(f"Report: {Path(values.out) / 'report.html'}\n")
    _print_metrics(run.metrics)  # which ends with the verdict


def _define_evaluate(values: flags.FlagValues, _: Sequence[str]) -> None:
    _define(
        values,
        "string",
        run="The folder of a finished run.",
    )
    _define_data(values, " Without it, the run's stored scores are printed.")
    _define(values, "integer", candidates="With --data, how many states each prediction ranks.")


def _evaluate(values: flags.FlagValues) -> None:
    _require(values, "run")
    data = _data(values) if values.data else None
    process.configure_jax()
    _print_metrics(gwm.evaluate(values.run, data, candidates=values.candidates))


def _define_encode(values: flags.FlagValues, _: Sequence[str]) -> None:
    _define(values, "string", run="The folder of a finished run.", out="The .npz file to write.")
    _define_data(values)
    _define(values, "integer", seed="Which of the run's seeds, counted from 0 (default 0).")


def _encode(values: flags.FlagValues) -> None:
    from gwm_jax.data import saving

    _require(values, "run", "data", "out")
    saving.require_new(Path(values.out))
    data = _data(values)
    process.configure_jax()
    arrays = gwm.encode(values.run, data, seed=values.seed or 0)
    saving.write(Path(values.out), arrays)
    print(f"Wrote {', '.join(arrays)} for {len(data)} transitions to {values.out}")


def _define_discover(values: flags.FlagValues, _: Sequence[str]) -> None:
    _define_data(values)
    _define(values, "string", actions=_TRAIN_FLAGS["string"]["actions"])
    _define(values, "boolean", json="Print one JSON object, and nothing else.")


def _discover(values: flags.FlagValues) -> None:
    from gwm_jax.report import summary

    _require(values, "data")
    found = gwm.discover(_data(values), actions=values.actions)
    print(json.dumps(found) if values.json else "\n".join(summary.discovery_lines(found)))


_CONTROL_FLAGS = {
    "string": {
        "model": "The world model's method (default: suits the agent and the world).",
        "latent": "Its latent space (default: the world's).",
        "goal": "For a planner: auto, or rewards to aim at where the world is best rewarded.",
        "run": "A finished training run, to use its models instead of training new ones.",
        "out": "The folder for the results; new, or to resume.",
    },
    "integer": {
        "seeds": _TRAIN_FLAGS["integer"]["seeds"],
        "steps": "Updates of DDQN.",
        "rounds": "For a planner: how often to collect with it, and train on from the last model.",
    },
    "float": {"holdout": "The share of the data to hide from model and agent (default 0.2)."},
}


def _define_control(values: flags.FlagValues, argv: Sequence[str]) -> None:
    _define_world(values)
    _define(values, "string", agent=f"One of {', '.join(AGENTS)}.")
    for kind, helps in _CONTROL_FLAGS.items():
        _define(values, kind, **helps)
    _define_config(values, argv)


def _control(values: flags.FlagValues) -> None:
    from gwm_jax.report import summary

    _require(values, "env", "agent", "out")
    process.configure_jax()
    metrics = gwm.run_agent(
        _world(values),
        values.agent,
        **{name: values[name].value for helps in _CONTROL_FLAGS.values() for name in helps},
        config=_config(values),
        progress=True,
    )
    print(summary.aligned(summary.control_table(metrics)))
    print(f"\nReport: {Path(values.out) / 'report.html'}")


def _print_metrics(metrics: dict[str, Any]) -> None:
    from gwm_jax.report import summary

    print(summary.as_text(metrics))


COMMANDS = {
    "collect": Command("Collect transitions from a world into an .npz.", _define_collect, _collect),
    "inspect": Command(
        "Say what a log holds and how it is read.", lambda v, _: _define_data(v), _inspect
    ),
    "train": Command("Train world models, score them and write a report.", _define_train, _train),
    "evaluate": Command("Score a finished run.", _define_evaluate, _evaluate),
    "encode": Command("Export a data set's latents to an .npz.", _define_encode, _encode),
    "discover": Command(
        "Find the circles and free dimensions in a data set.", _define_discover, _discover
    ),
    "control": Command("Score an agent that acts with a model.", _define_control, _control),
}

"""What every experiment shares: its flags, its runs and its tables."""

import fnmatch
import functools
import json
import math
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags

import gwm_jax as gwm
from gwm_jax.cli import process
from gwm_jax.files import atomic_writer, write_text
from gwm_jax.threads import cores

OUT = flags.DEFINE_string("out", "runs/experiments", "Where results go. The same one resumes.")
QUICK = flags.DEFINE_bool("quick", False, "A few steps of everything, to see that it runs.")
ONLY = flags.DEFINE_list("only", [], "Make only the rows whose names match, as in *torus*.")

Row = dict[str, Any]


class Results:
    """One experiment's rows. Each is stored when it is made, and never made twice."""

    def __init__(self, name: str) -> None:
        self.folder = Path(OUT.value) / (name + "_quick" * QUICK.value)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.rows: dict[str, Row] = {}

    def add(self, name: str, make: Callable[..., Row], *arguments: Any, **options: Any) -> None:
        """As `make`, unless the row is new and `--only` leaves it out."""
        is_wanted = not ONLY.value or any(fnmatch.fnmatch(name, each) for each in ONLY.value)
        if is_wanted or (self.folder / f"{name}.json").exists():
            self.make(name, make, *arguments, **options)

    def make(self, name: str, make: Callable[..., Row], *arguments: Any, **options: Any) -> None:
        """Adds the row `make(folder, *arguments, **options)`, with the seconds that it took."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            start = time.perf_counter()
            row = make(self.folder / name, *arguments, **options)
            row |= {"seconds": time.perf_counter() - start, "hardware": hardware()}
            write_text(path, json.dumps(row, indent=1))
        self.rows[name] = json.loads(path.read_text())

    def save(self, figure: Any, name: str) -> None:
        """Stores a Matplotlib figure beside the rows."""
        with atomic_writer(self.folder / f"{name}.png") as file:
            figure.savefig(file, format="png", dpi=100)

    def publish(self, columns: Mapping[str, Callable[[Row], Any]], prefix: str = "") -> None:
        """Prints and stores a Markdown table of the rows whose names begin with `prefix`."""
        columns = {**columns, "seconds": lambda row: f"{row['seconds']:.0f}"}
        lines = [["row", *columns], ["---"] * (len(columns) + 1)]
        for name, row in self.rows.items():
            if name.startswith(prefix):
                lines.append([name, *(str(cell(row)) for cell in columns.values())])
        text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        write_text(self.folder / f"{prefix or 'table'}.md", text)
        print(text)


def trained(folder: Path, world: gwm.World | gwm.Transitions, **options: Any) -> Row:
    """The metrics of a run, of 8 seeds unless `options` say otherwise."""
    options = {"seeds": 8} | options | ({"seeds": 2, "steps": 5} if QUICK.value else {})
    return gwm.train(world, out=folder, progress=True, **options).metrics


def over_seeds(function: Callable[[jax.Array], Any], seeds: int) -> Any:
    """`function` of each seed's key, vmapped, with an equal share of the seeds on each device."""
    return jax.device_get(_spread(function, seeds)(jax.random.split(jax.random.key(0), seeds)))


@functools.lru_cache(maxsize=1)
def _spread(function: Callable[[jax.Array], Any], seeds: int) -> Callable[[jax.Array], Any]:
    mesh = jax.sharding.Mesh(jax.devices()[: math.gcd(seeds, jax.device_count())], "seeds")
    each = jax.P("seeds")
    return jax.jit(
        jax.shard_map(jax.vmap(function), mesh=mesh, in_specs=each, out_specs=each, check_vma=False)
    )


def cached_log(path: Path, collect: Callable[[], gwm.Transitions]) -> gwm.Transitions:
    """The log at `path`, which is collected if it is not there yet."""
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        gwm.save_data(collect(), path)
    return gwm.load_data(path, assume={"checks": "off"})


def score(name: str, part: str = "test") -> Callable[[Row], str]:
    """A column with one of a run's scores."""
    return lambda row: spread(row[part][name])


def spread(values: Sequence[float | None] | None, digits: int = 1) -> str:
    """The mean ± the standard deviation, with the range if the seeds differ."""
    if not values:
        return ""
    array = np.array(values, float)
    mean, deviation, least, most = (
        f"{x:.{digits}f}" for x in (array.mean(), array.std(), array.min(), array.max())
    )
    return mean if least == most else f"{mean} ± {deviation} ({least} to {most})"


def draw_mean(axes: Any, x: Sequence[float], values: np.ndarray, **style: Any) -> None:
    """A line through the means of `values` (len(x), seeds), with a band of one standard error."""
    mean, error = values.mean(axis=1), values.std(axis=1) / np.sqrt(max(1, values.shape[1] - 1))
    (line,) = axes.plot(x, mean, **style)
    axes.fill_between(x, mean - error, mean + error, color=line.get_color(), alpha=0.2, lw=0)


def hardware() -> str:
    return f"{cores()} cores, {platform.machine()}"


def launch(main: Callable[[], None]) -> None:
    """Parses the flags, sets JAX up as `gwm` does, and calls `main`."""

    def configured(argv: Sequence[str]) -> None:
        if argv[1:]:
            raise app.UsageError(f"{argv[1]!r} is not a flag.")
        process.configure_output()
        process.configure_logging()
        process.configure_jax()
        main()

    app.run(configured)

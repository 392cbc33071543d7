"""Training curves."""

import numpy as np
from matplotlib.figure import Figure

from gwm_jax.training.checkpoints import Log

_COLUMNS = 4


def figure(log: Log) -> Figure:
    """One panel for each term of each phase, with a line for each member."""
    panels: dict[tuple[str, str], list[tuple[int, list[float]]]] = {}
    for entry in log:
        terms = [name for name in entry if name not in ("phase", "step", "update", "total")]
        for name in terms or ["total"]:
            panels.setdefault((entry["phase"], name), []).append((entry["step"], entry[name]))
    rows = -(-len(panels) // _COLUMNS)
    result = Figure(figsize=(11, 2.5 * rows))
    result.subplots_adjust(0.06, 0.2 / rows, 0.99, 1 - 0.12 / rows, wspace=0.3, hspace=0.55)
    for number, ((phase, name), points) in enumerate(panels.items(), start=1):
        axes = result.add_subplot(rows, _COLUMNS, number, xlabel="step")
        axes.set_title(f"{phase}: {name}", parse_math=False)
        steps, values = zip(*points, strict=True)
        axes.plot(steps, np.array(values, float), lw=1, marker="." if len(steps) == 1 else "")
        axes.spines[["top", "right"]].set_visible(False)
    return result

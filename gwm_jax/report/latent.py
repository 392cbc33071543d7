"""Pictures of a latent space: rings, a torus and a plane."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_TRAIN = "#9aa5b1"
_HELD_OUT = "#d62728"
_MAX_VIEWS = 4


@dataclasses.dataclass(frozen=True)
class View:
    """One way to draw latents (..., D), as points (..., 2) or (..., 3)."""

    title: str
    place: Callable[[np.ndarray], np.ndarray]
    decorate: Callable[[Any], None]
    projection: str | None = None


def views(periods: Sequence[float | None], z: np.ndarray) -> list[View]:
    """A torus for two circles, a ring for each other circle, and a plane for the rest."""
    circles = [(at, math.tau / period) for at, period in enumerate(periods) if period]
    result = [_torus(*circles[:2])] if len(circles) > 1 else []
    result += [_ring(n, *circle) for n, circle in enumerate(circles)][2 * len(result) :]
    free = [at for at, period in enumerate(periods) if not period]
    return result[: _MAX_VIEWS - 1] + ([_plane(free, z)] if free else [])


def transitions_figure(
    periods: Sequence[float | None], z: np.ndarray, predicted: np.ndarray, is_held_out: np.ndarray
) -> Figure:
    """States as dots, and a line from each to its predicted successor; held-out ones in red."""
    change = predicted - z
    for at, period in enumerate(periods):
        if period:
            change[:, at] = (change[:, at] + period / 2) % period - period / 2
    # NaN ends each path, so that one call draws them all.
    shares = np.append(np.linspace(0, 1, 12), np.nan)[:, None]
    paths = z[:, None] + shares * change[:, None]
    result, panels = _panels(views(periods, z))
    for view, axes in panels:
        for rows, colour, width in ((~is_held_out, _TRAIN, 0.8), (is_held_out, _HELD_OUT, 1.5)):
            axes.plot(*view.place(paths[rows].reshape(-1, z.shape[1])).T, color=colour, lw=width)
        axes.plot(*view.place(z).T, "o", color="#1f3a5f", ms=3)
        axes.plot(*view.place(predicted[is_held_out]).T, "o", mec=_HELD_OUT, mfc="none", ms=8)
    return result


def coloured_figure(
    periods: Sequence[float | None], z: np.ndarray, state: np.ndarray, names: Sequence[str]
) -> Figure:
    """Each view once for each coordinate of the true state, coloured by it."""
    columns = state.T[:_MAX_VIEWS]
    shown = views(periods, z)
    result, panels = _panels([view for view in shown for _ in columns], len(shown))
    for number, (view, axes) in enumerate(panels):
        column = number % len(columns)
        dots = axes.scatter(*view.place(z).T, c=columns[column], s=10, cmap="viridis")
        result.colorbar(dots, ax=axes, shrink=0.6)
        axes.set_title(f"{view.title}, by {names[column]}", parse_math=False)
    return result


def error_figure(periods: Sequence[float | None], z: np.ndarray, errors: np.ndarray) -> Figure:
    """States as dots, with the largest errors darkest and on top."""
    order = np.argsort(errors)
    result, panels = _panels(views(periods, z))
    style = {
        "cmap": "YlOrRd",
        "vmin": 0,
        "vmax": max(1, np.quantile(errors, 0.99)),
        "s": 22,
        "linewidths": 0.3,
        "edgecolors": _TRAIN,
    }
    for view, axes in panels:
        dots = axes.scatter(*view.place(z[order]).T, c=errors[order], **style)
    result.colorbar(dots, ax=axes, shrink=0.6)
    return result


def trajectory_figure(
    periods: Sequence[float | None], z: np.ndarray, action: np.ndarray, labels: Sequence[str]
) -> Figure:
    """The encoded path (T + 1, D) of one episode, each point coloured by the action (T,) before."""
    result, panels = _panels(views(periods, z))
    for view, axes in panels:
        points = view.place(z)
        axes.plot(*points.T, color=_TRAIN, lw=0.8)
        if action.ndim > 1:  # continuous, so by time instead
            axes.scatter(
                *points[1:].T,
                c=np.arange(len(action)),
                s=14,
                cmap="viridis",
                label="steps, dark to light",
            )
        for number in np.unique(action)[:10] if action.ndim == 1 else ():
            axes.plot(*points[1:][action == number].T, "o", ms=4, label=f"action {labels[number]}")
        axes.plot(*points[:1].T, "k*", ms=11, label="start")
    panels[0][1].legend(loc="center", frameon=False)
    return result


def _panels(shown: list[View], rows: int = 1) -> tuple[Figure, list[tuple[View, Any]]]:
    columns = len(shown) // rows
    side = min(5.0, 12 / columns)
    result = Figure(figsize=(side * columns, 0.9 * side * rows))
    result.subplots_adjust(0.06, 0.07, 0.97, 0.92, wspace=0.2, hspace=0.25)
    panels = []
    for number, view in enumerate(shown, start=1):
        axes = result.add_subplot(
            rows, columns, number, projection=view.projection, title=view.title
        )
        view.decorate(axes)
        panels.append((view, axes))
    return result, panels


def _ring(number: int, at: int, to_radians: float) -> View:
    def place(z: np.ndarray) -> np.ndarray:
        return np.stack([np.cos(z[..., at] * to_radians), np.sin(z[..., at] * to_radians)], axis=-1)

    def decorate(axes: Any) -> None:
        around = np.linspace(0, math.tau, 100)
        axes.plot(np.cos(around), np.sin(around), color="#e4e7eb", lw=1, zorder=0)
        axes.set(aspect="equal", xlim=(-1.15, 1.15), ylim=(-1.15, 1.15))
        axes.set_axis_off()

    return View(f"circle {number}", place, decorate)


def _torus(first: tuple[int, float], second: tuple[int, float]) -> View:
    def surface(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        radius = 2 + 0.8 * np.cos(y)
        return np.stack([radius * np.cos(x), radius * np.sin(x), 0.8 * np.sin(y)], axis=-1)

    def decorate(axes: Any) -> None:
        grid = surface(*np.meshgrid(np.linspace(0, math.tau, 36), np.linspace(0, math.tau, 18)))
        axes.plot_surface(*grid.transpose(2, 0, 1), color="#cfe0f5", alpha=0.2, lw=0)
        axes.set_box_aspect((1, 1, 0.29), zoom=1.45)
        axes.view_init(elev=45)
        axes.set_axis_off()

    def place(z: np.ndarray) -> np.ndarray:
        return surface(z[..., first[0]] * first[1], z[..., second[0]] * second[1])

    return View("circles 0 and 1", place, decorate, "3d")


def _plane(free: list[int], z: np.ndarray) -> View:
    basis, title = np.eye(len(free), 2), "free coordinates"
    if len(free) > 2:
        basis = np.linalg.eigh(np.cov(z[:, free].T, bias=True))[1][:, :-3:-1]
        title = "two principal axes"

    def decorate(axes: Any) -> None:
        axes.set_aspect("equal", adjustable="datalim")
        axes.spines[["top", "right"]].set_visible(False)

    return View(title, lambda points: points[..., free] @ basis, decorate)

"""One figure of a page."""

import io
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image


class Picture(NamedTuple):
    title: str
    caption: str
    figure: Figure | bytes  # or a GIF


def gif(figure: Figure, show: Callable[[int], None], times: Iterable[int]) -> bytes:
    """An animation of the figure, which `show` sets to each of the times."""
    canvas, frames = FigureCanvasAgg(figure), []
    for time in times:
        show(time)
        canvas.draw()
        frames.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
    file = io.BytesIO()
    durations = [250] * (len(frames) - 1) + [1500]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()


def as_picture(frame: np.ndarray) -> np.ndarray:
    """An image (H, W, C) in any range, as RGB from 0 to 1."""
    rgb = (frame[..., -3:] if frame.shape[-1] >= 3 else frame[..., [-1] * 3]).astype(float)
    return (rgb - rgb.min()) / (np.ptp(rgb) or 1)


def grid(rows: int, columns: int, side: float = 1.6) -> tuple[Figure, Any]:
    side = min(side, 11 / columns)
    figure = Figure(figsize=(side * columns, side * rows + 0.3), layout="constrained")
    blank: dict[str, Any] = {"xticks": [], "yticks": []}
    return figure, figure.subplots(rows, columns, squeeze=False, subplot_kw=blank)

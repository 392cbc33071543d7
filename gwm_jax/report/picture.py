"""One figure of a page."""

from typing import NamedTuple

from matplotlib.figure import Figure


class Picture(NamedTuple):
    title: str
    caption: str
    figure: Figure | bytes  # or a GIF

"""Defines what a task can show beside its metrics, in TensorBoard and in a run's folder."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Image(NamedTuple):
    """Holds `pixels` as [height, width, channels]: uint8, or else numbers from 0 to 1."""

    pixels: np.ndarray

    @classmethod
    def of(cls, figure: "Figure") -> "Image":
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        return cls(np.array(canvas.buffer_rgba())[..., :3])


class Text(NamedTuple):
    """Holds text that is shown as it is, and not as Markdown."""

    content: str


class Histogram(NamedTuple):
    values: np.ndarray


#: By the tag under which TensorBoard shows each.
Media = Mapping[str, Image | Text | Histogram]


class Findings(NamedTuple):
    """Holds what a task adds to a finished run.

    Attributes:
        entries: Of `result.json`. Those under a split's name join that split's metrics.
        figures: Each becomes `figures/NAME.png`.
    """

    entries: Mapping[str, Any] = {}
    figures: Mapping[str, Image] = {}

"""Draws the figures of a one-class model. Matplotlib is imported only once one is drawn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from models.media import Image

_COLOURS = {"normal": "#0072b2", "other": "#d55e00", "negatives": "#777777"}
_BINS, _GRID, _MOST_DOTS = 60, 160, 1500


class Points(NamedTuple):
    places: np.ndarray
    scores: np.ndarray
    gradient_norms: np.ndarray


#: By kind: a split's `normal` examples and its `other` ones, and the model's own `negatives`.
PointsByKind = Mapping[str, Points]


def scores(scored: PointsByKind, split: str) -> Image:
    values = {name: each.scores for name, each in scored.items()}
    return _histograms(values, 0.0, "Score, positive inside the normal", f"Scores on {split}")


def gradient_norms(scored: PointsByKind, split: str) -> Image:
    values = {name: each.gradient_norms for name, each in scored.items()}
    title = f"Gradient norms on {split}: at most {max(x.max() for x in values.values()):.4f}"
    return _histograms(values, 1.0, "L2 norm of the score's gradient", title)


def level_sets(
    scored: PointsByKind, split: str, score: Callable[[np.ndarray], Any], names: Sequence[str]
) -> Image:
    """Draws the score's level sets. `names` are the features behind the two coordinates."""
    places = np.concatenate([each.places for name, each in scored.items() if name != "negatives"])
    low, high = np.quantile(places, [0.002, 0.998], axis=0)
    margin = max(0.3 * (high - low).max(), 0.1)
    x, y = np.meshgrid(*np.linspace(low - margin, high + margin, _GRID, dtype=np.float32).T)
    heights = np.asarray(score(np.stack([x.ravel(), y.ravel()], axis=1))).reshape(x.shape)
    axes = _axes(f"Level sets on {split}, with 0 in black", (7, 6))
    axes.figure.colorbar(axes.contourf(x, y, heights, 16, cmap="YlGn", alpha=0.4), label="Score")
    axes.contour(x, y, heights, [0], colors="black")
    for name, each in scored.items():
        axes.scatter(*each.places[:_MOST_DOTS].T, s=5, color=_COLOURS[name], label=name)
    if names[0] == names[1]:
        names = [f"{name}[{number}]" for number, name in enumerate(names)]
    for label, name in zip((axes.set_xlabel, axes.set_ylabel), names, strict=True):
        label(f"{name}, as the model gets it", parse_math=False)
    axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()), aspect="equal")
    axes.legend(loc="upper right", markerscale=2)
    return Image.of(axes.figure)


def _histograms(values: Mapping[str, np.ndarray], mark: float, label: str, title: str) -> Image:
    every = np.concatenate([*values.values(), [mark - 0.01, mark + 0.01]])
    edges = np.histogram_bin_edges(every[np.isfinite(every)], _BINS)
    axes = _axes(title, (7, 4))
    for name, each in values.items():
        shares, legend = np.histogram(each, edges)[0] / len(each), f"{name} ({len(each):,})"
        axes.stairs(shares, edges, fill=True, alpha=0.55, color=_COLOURS[name], label=legend)
    axes.axvline(mark, color="black", linewidth=1)
    axes.set(xlabel=label, ylabel="Share of its kind")
    axes.legend()
    return Image.of(axes.figure)


def _axes(title: str, size: tuple[float, float]) -> Any:
    from matplotlib.figure import Figure

    return Figure(size, layout="constrained").add_subplot(title=title)

"""Draws a few images as each attack leaves them."""

from collections.abc import Mapping, Sequence

import numpy as np

from models.media import Image
from pipeline.preprocess import Batch
from training.robustness.attacker import AttackResult

_COLUMNS, _LETTERS = 8, 12


def draw(
    batch: Batch, outcomes: Mapping[str, AttackResult], classes: Sequence[str]
) -> Image | None:
    """Draws a row for each attack, with each image's predicted class. None if there is no image."""
    from matplotlib.figure import Figure

    _, *attacked = outcomes.values()
    images = [name for each in attacked for name, x in each.features.items() if x.ndim == 4]
    if not images:
        return None
    rows = {title: each for title, each in outcomes.items() if images[0] in each.features}
    count = min(_COLUMNS, int(np.sum(batch.weight)))
    figure = Figure((count + 2, 1.15 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), count, squeeze=False)
    for cells, (title, outcome) in zip(grid, rows.items(), strict=True):
        cells[0].set_ylabel(title, rotation=0, ha="right", va="center", size=9)
        for number, cell in enumerate(cells):
            pixels, answer = outcome.features[images[0]][number], outcome.prediction[number]
            cell.imshow(
                pixels / 255 if pixels.dtype == np.uint8 else pixels, "gray", vmin=0, vmax=1
            )
            colour = "black" if int(answer) == int(batch.label[number]) else "#d55e00"
            cell.set_title(
                classes[answer][:_LETTERS], color=colour, size=9, pad=2, parse_math=False
            )
            cell.set(xticks=[], yticks=[])
    return Image.of(figure)

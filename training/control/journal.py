"""Writes each row of metrics to `metrics.csv`, TensorBoard and the progress line."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from models.media import Media
from pipeline.runtime.progress import Progress
from training.control.schedule import Schedule
from training.runs import writers
from training.runs.run_folder import METRICS, TENSORBOARD, RunFolder


@contextlib.contextmanager
def open_journal(
    folder: RunFolder, title: str, schedule: Schedule, done: int, rows: Sequence[writers.Row]
) -> Iterator[Callable[[writers.Row, Media], None]]:
    """Starts from `rows`, and yields the function that adds one, with its media."""
    outputs: list[writers.Writer] = []
    latest: dict[str, float] = {}

    def write(row: writers.Row, media: Media) -> None:
        for output in outputs:
            output.write(row, media)
        latest.update({name: value for name, value in row.items() if name.count("/") == 1})
        notes = [f"{name} {value:.4g}" for name, value in latest.items()]
        notes.append(f"{row['examples_per_second']:,.0f} examples/s")
        progress.update(int(row[schedule.unit]), ", ".join(notes))

    with contextlib.ExitStack() as stack:
        for kind, name in ((writers.CsvWriter, METRICS), (writers.TensorBoardWriter, TENSORBOARD)):
            outputs.append(kind(folder, name, rows))
            stack.callback(outputs[-1].close)
        progress = stack.enter_context(Progress(title, schedule.unit, schedule.total, done))
        yield write

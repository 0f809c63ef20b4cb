"""Runs a process of trials: `python -m launch.sweep.worker train DATA LIST DONE`.

LIST is a JSON file with each trial's job, run and log. Each trial that ends adds a line to DONE,
with its number and any cause of failure. A failure of one that trains alone ends the process.

With `metrics NAME FILE JOB DATA [JOB DATA]...` it trains nothing. It lists in FILE the metrics of
one job after the other, until it comes to NAME.
"""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import federated.run
import training.run
from pipeline import config_yaml
from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.plugins.user_code import UserCode, frozen
from pipeline.runtime import command

if TYPE_CHECKING:
    from training.search.choice import Train

log = logging.getLogger("fedbeam")


def main(argv: Sequence[str]) -> int:
    work = {"train": _train, "metrics": _list_metrics}[argv[0]]
    return command.execute(lambda: work(*argv[1:]))  # type: ignore[operator]


def _train(data: str, listed: str, done: str) -> None:
    trials = dict(enumerate(json.loads(Path(listed).read_text(encoding="utf-8"))))
    logs = _Logs([file for *_, file in trials.values()])

    def note_end(number: int, cause: str | None) -> None:
        del trials[number]
        with open(done, "a", encoding="utf-8") as tally:
            print(json.dumps([number, cause]), file=tally)

    with _opening(trials[0][0]) as (trainer, first), trainer.training(first, data) as train:
        for number, end in _side_by_side(train, list(trials.values()), logs):
            if isinstance(end, InputError):
                log.error("%s", end)
            note_end(number, str(end) if isinstance(end, InputError) else None)
        for number, (job, run, _) in list(trials.items()):
            logs.turn_to(number)
            logs.redirect()
            with _opening(job) as (_, config):
                train(config, run)
            note_end(number, None)


def _side_by_side(
    train: "Train", trials: list[list[str]], logs: "_Logs"
) -> Iterator[tuple[int, object]]:
    """Yields the trials that end in one program. Any that it leaves can still train alone."""
    from models import backend

    if backend.NAME != "jax" or len(trials) == 1:
        return
    runs = []
    for job, run, _ in trials:
        with _opening(job) as (_, config):
            runs.append((config, run))
    try:
        yield from train.together(runs, logs.turn_to)
    except (InputError, backend.ExecutionError) as error:  # Such as a want of memory.
        log.info("sweep: the trials go one at a time (%s).", str(error).partition("\n")[0])


class _Logs:
    """Sends all output to the log of the trial whose turn it is, that of native code too."""

    def __init__(self, files: list[str]) -> None:
        self._files, self._wanted, self._open = files, 0, 0
        log.addFilter(self.redirect)  # Turns change too often to redirect at each.

    def turn_to(self, number: int) -> None:
        self._wanted = number

    def redirect(self, _: object = None) -> bool:
        if self._open != self._wanted:
            self._open = self._wanted
            with open(self._files[self._open], "ab") as file:
                for stream in (sys.stdout, sys.stderr):
                    stream.flush()
                    os.dup2(file.fileno(), stream.fileno())
        return True


def _list_metrics(wanted: str, file: str, *jobs: str) -> None:
    with open(file, "w", encoding="utf-8") as names:
        for job, data in zip(jobs[::2], jobs[1::2], strict=True):
            with (
                contextlib.suppress(InputError),  # Its trial will fail for that reason, and say it.
                _opening(job) as (trainer, config),
                trainer.rehearsal(config, data) as controller,
            ):
                for name in controller.metric_names():
                    print(name, file=names)
                    if name == wanted:
                        return


@contextlib.contextmanager
def _opening(job: str) -> Iterator[tuple[ModuleType, Config]]:
    values = config_yaml.parse(Path(job).read_text(encoding="utf-8"), job)
    folder, origin = values.pop("folder"), values.pop("origin")
    code = json.loads(values.pop("code")).items()
    with frozen({path: UserCode.from_texts(path, texts) for path, texts in code}):
        yield training.run if "central" in values else federated.run, Config(values, folder, origin)


if __name__ == "__main__":
    command.launch(main)

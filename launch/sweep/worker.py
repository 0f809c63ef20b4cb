"""Runs a process of trials: `python -m launch.sweep.worker train DATA LIST DONE`.

LIST is a JSON file with each trial's job, run and log. Each that ends well adds a byte to DONE.

With `metrics NAME FILE JOB DATA [JOB DATA]...` it trains nothing. It lists in FILE the metrics of
one job after the other, until it comes to NAME.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

import federated.run
import training.run
from pipeline import config_yaml
from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.plugins.user_code import UserCode, frozen
from pipeline.runtime import command


def main(argv: Sequence[str]) -> int:
    work = {"train": _train, "metrics": _list_metrics}[argv[0]]
    return command.execute(lambda: work(*argv[1:]))  # type: ignore[operator]


def _train(data: str, listed: str, done: str) -> None:
    trials = json.loads(Path(listed).read_text(encoding="utf-8"))
    with _opening(trials[0][0]) as (trainer, first), trainer.training(first, data) as train:
        for job, run, log in trials:
            _write_to(log)
            with _opening(job) as (_, config):
                train(config, run)
            with open(done, "ab") as tally:
                tally.write(b".")


def _write_to(log: str) -> None:
    """Redirects all output from here on, that of TensorFlow's own code too."""
    with open(log, "ab") as file:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(file.fileno(), stream.fileno())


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

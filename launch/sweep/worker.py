"""The process of one trial: `python -m launch.sweep.worker train JOB DATA RUN`.

With `metrics NAME FILE JOB DATA [JOB DATA]...` it trains nothing. It lists in FILE the metrics of
one job after the other, until it comes to NAME.
"""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import federated.run
import training.run
from pipeline import command, config_yaml
from pipeline.config import Config
from pipeline.errors import InputError


def main(argv: Sequence[str]) -> int:
    work = {"train": _train, "metrics": _list_metrics}[argv[0]]
    return command.execute(lambda: work(*argv[1:]))  # type: ignore[operator]


def _train(job: str, data: str, run: str) -> None:
    trainer, config = _read(job)
    trainer.train(config, data, run)


def _list_metrics(wanted: str, file: str, *jobs: str) -> None:
    with open(file, "w", encoding="utf-8") as names:
        for job, data in zip(jobs[::2], jobs[1::2], strict=True):
            trainer, config = _read(job)
            # Its trial will fail for the same reason, and say it.
            with contextlib.suppress(InputError), trainer.rehearsal(config, data) as controller:
                for name in controller.metric_names():
                    print(name, file=names)
                    if name == wanted:
                        return


def _read(job: str) -> tuple[ModuleType, Config]:
    values = config_yaml.parse(Path(job).read_text(encoding="utf-8"), job)
    folder, origin = values.pop("folder"), values.pop("origin")
    return training.run if "central" in values else federated.run, Config(values, folder, origin)


if __name__ == "__main__":
    command.launch(main)

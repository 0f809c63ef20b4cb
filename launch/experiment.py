"""One config, start to end: prepare the data, train centrally and federated, write the report."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from pipeline.command import start_tensorflow
from pipeline.config import ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.manifest import Manifest


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What an experiment left in its output folder.

    Attributes:
        data: The prepared dataset's folder.
        results: The content of `result.json` under `central` and `federated`, for those that ran.
        report: The report's path; None if the config trains nothing.
    """

    data: str
    manifest: Manifest
    results: dict[str, dict[str, Any]]
    report: str | None


def run_experiment(
    config: ConfigLike,
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
) -> Outcome:
    """Runs the sections that `config` has into `output`, going on from what is there already.

    `beam_args` are Beam's own flags, for the job that prepares the data.

    Raises:
        InputError: The config or the input is wrong. Every section is checked before any work,
            and the federated one against the prepared data before either trainer starts.
    """
    from pipeline.data_config import data_config

    config, output = load_config(config), os.fspath(output)
    if not output or os.path.isfile(output):
        raise InputError(f"the output '{output}' is not a folder. Name a new or an earlier one.")
    data_config(config)  # First, as it needs no TensorFlow and so fails at once.

    start_tensorflow()
    import federated.run
    import pipeline.run
    import training.run
    from launch.report import write_report

    known = {"central": training.run, "federated": federated.run}
    trainers = {name: trainer for name, trainer in known.items() if name in config}
    for trainer in trainers.values():
        trainer.check(config)

    data = os.path.join(output, "data")
    manifest = pipeline.run.prepare(config, data, overwrite=overwrite, beam_args=beam_args)
    if not trainers:
        return Outcome(data, manifest, results={}, report=None)
    if "federated" in trainers:
        federated.run.check(config, data)

    folders = {name: os.path.join(output, name) for name in trainers}
    results = {
        name: trainer.train(config, data, folders[name], overwrite=overwrite)
        for name, trainer in trainers.items()
    }
    report = os.path.join(output, "report.html")
    write_report(list(folders.values()), report)
    return Outcome(data, manifest, results, report)

"""Runs one config from start to end: prepares the data, trains both ways, and writes the report."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from launch import report
from pipeline.config import Config, ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.plugins import user_code
from pipeline.prepared.manifest import Manifest
from pipeline.runtime.command import start_tensorflow
from pipeline.storage import outputs
from training.distribution.cluster import implied_strategy

if TYPE_CHECKING:
    from training.runs.request import Request


@dataclasses.dataclass(frozen=True)
class ExperimentOutcome:
    """Describes what an experiment left in its output folder.

    Attributes:
        data: The prepared dataset's folder.
        results: The content of each run's `result.json`, by the name of its folder.
        report: The report's path; None if the config trains nothing.
    """

    data: str
    manifest: Manifest
    results: dict[str, dict[str, Any]]
    report: str | None


class _Experiment(outputs.Output):
    """Guards an experiment's folder. Its dataset and its runs are outputs of their own."""

    what = "an experiment"

    def files(self) -> Mapping[str, outputs.Proof]:
        return {re.escape(report.REPORT): report.is_report}


def run_experiment(
    config: ConfigLike,
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
) -> ExperimentOutcome:
    """Runs the sections that `config` has into `output`, going on from what is there already.

    `beam_args` are Beam's own flags, for the job that prepares the data.

    Raises:
        InputError: The config or the input is wrong. Every section is checked before any work,
            and against the data, the model and the output before anything is replaced.
        Terminated: A SIGTERM came while a trainer ran. Nothing after that trainer was begun.
    """
    config, output = load_config(config), os.fspath(output)
    outcome = run_sections(config, output, overwrite=overwrite, beam_args=beam_args)
    return with_report(outcome, output)


@user_code.frozen()
def run_sections(
    config: Config, output: str, *, overwrite: bool, beam_args: Sequence[str] = ()
) -> ExperimentOutcome:
    """Does all of `run_experiment` except write the report."""
    from pipeline.sections.data_config import data_config

    if not output or os.path.isfile(output):
        raise InputError(f"the output '{output}' is not a folder. Name a new or an earlier one.")
    data_config(config)  # First, as it needs no TensorFlow and so fails at once.

    start_tensorflow()
    import federated.run
    import pipeline.run
    import training.run
    from launch.report.measuring import add_baselines
    from training.runs.run_folder import RunFolder

    known = {"central": training.run, "federated": federated.run}
    trainers = {name: trainer for name, trainer in known.items() if name in config}
    data = os.path.join(output, "data")
    folders = {name: os.path.join(output, name) for name in trainers}
    for name, trainer in trainers.items():
        trainer.check(config)
        _Experiment(output).check()
        RunFolder(folders[name]).check_early(overwrite=overwrite)

    in_cluster = bool(os.environ.get("TF_CONFIG"))
    with pipeline.run.preparing(config, data, overwrite=overwrite, beam_args=beam_args) as prepared:
        if "federated" in trainers:
            federated.run.check(config, prepared.folder)
        asked = {
            n: t.request(config, prepared.manifest, folders[n], overwrite=overwrite)
            for n, t in trainers.items()
        }
        due = [name for name in trainers if not asked[name].check_output(overwrite=overwrite)]
        if len(asked) == 2 and "central" in due and not overwrite:
            asked["federated"].check_follows(asked["central"])
        # The first trainer is its own trial, unless an old dataset is about to go.
        for name in due if prepared.folder != data else due[1:]:
            # A cluster or a TPU can be joined only before TensorFlow's first operation.
            if not in_cluster and not any(map(_is_for_tpu, asked.values())):
                resumed = "" if overwrite else folders[name]
                with trainers[name].rehearsal(config, prepared.folder, resumed) as controller:
                    controller.rehearse(
                        load=asked[name].can_load(asked.values(), overwrite=overwrite)
                    )
    manifest = prepared.manifest
    if not trainers:
        return ExperimentOutcome(data, manifest, results={}, report=None)

    results = {
        name: trainer.train(config, data, folders[name], overwrite=overwrite)
        for name, trainer in trainers.items()
    }
    if not in_cluster:  # There every worker comes here, and only the chief may write to a run.
        add_baselines(list(folders.values()), data, config)
    return ExperimentOutcome(data, manifest, results, report=None)


def _is_for_tpu(request: "Request") -> bool:
    strategy = request.config[request.mode]["strategy"]
    return strategy == "tpu" or (strategy == "auto" and implied_strategy() == "tpu")


def with_report(outcome: ExperimentOutcome, output: str) -> ExperimentOutcome:
    """Writes the report on the outcome's runs, if it has any."""
    if not outcome.results:
        return outcome
    page = os.path.join(output, report.REPORT)
    report.write_report([os.path.join(output, name) for name in outcome.results], page)
    return dataclasses.replace(outcome, report=page)

"""Finds every reason to refuse an experiment before it trains or replaces anything."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence

import federated.run
import pipeline.run
from launch import report
from launch.experiment import plan, repeats
from launch.experiment.plan import PLAIN, Split
from pipeline import storage
from pipeline.errors import InputError
from pipeline.prepared.manifest import Manifest
from pipeline.storage import outputs
from training.distribution.cluster import implied_strategy
from training.runs.request import Request
from training.runs.run_folder import RunFolder

log = logging.getLogger("fedbeam")


class _Experiment(outputs.Output):
    """Guards an experiment's folder. Its datasets and its runs are outputs of their own."""

    what = "an experiment"

    def files(self) -> Mapping[str, outputs.Proof]:
        return report.FILES


def before_any_work(first: Split, later: Sequence[Split], *, overwrite: bool) -> None:
    """Checks the trainers' sections, and all of the output that needs no new dataset."""
    experiment = _Experiment(first.folder)
    for name, run in first.runs.items():
        with _naming(name):
            run.trainer.check(run.config)
        experiment.check()
    for number in range(2, len(later) + 2):
        experiment.check_folder(f"{repeats.FOLDER}/{number}")
    seen: dict[str, str] = {}
    for run in (run for split in (first, *later) for run in split.runs.values()):
        RunFolder(run.folder).check_early(overwrite=overwrite)
        # Through a link, the run without privacy could take the private one's place.
        if (other := seen.setdefault(storage.resolve(run.folder), run.folder)) != run.folder:
            raise InputError(f"{other} and {run.folder} are one folder. Give each run its own.")
    for split in later:
        if manifest := pipeline.run.check(split.config, split.data, overwrite=overwrite):
            _due(_requests(split, manifest, overwrite), overwrite)
    if plan.in_cluster() and plan.is_private(first.config):
        log.warning(
            "%s is left out, as a process can train only once in a cluster. To have it, run "
            "python -m federated.run with --set federated.privacy=null.",
            PLAIN,
        )


def prepare(
    split: Split, beam_args: Sequence[str], *, overwrite: bool, clears: bool = False
) -> Manifest:
    """Prepares the split's dataset, which replaces an old one only once its runs fit it.

    Args:
        clears: Whether other old results are to go before the first trainer starts.
    """
    with pipeline.run.preparing(
        split.config, split.data, overwrite=overwrite, beam_args=beam_args
    ) as prepared:
        if "federated" in split.runs:
            federated.run.check(split.config, prepared.folder)
        asked = _requests(split, prepared.manifest, overwrite)
        due = _due(asked, overwrite)
        # A cluster or a TPU can be joined only before TensorFlow's first operation.
        if plan.in_cluster() or any(map(_is_for_tpu, asked.values())):
            return prepared.manifest
        # The first trainer is its own trial, unless something is about to go.
        for name in due if clears or prepared.folder != split.data else due[1:]:
            run, earlier = split.runs[name], list(asked.values())[: list(asked).index(name)]
            resumed = "" if overwrite else run.folder
            with (
                _naming(name),
                run.trainer.rehearsal(run.config, prepared.folder, resumed) as trial,
            ):
                trial.rehearse(load=asked[name].can_load(earlier, overwrite=overwrite))
    return prepared.manifest


def _requests(split: Split, manifest: Manifest, overwrite: bool) -> dict[str, Request]:
    return {
        name: run.trainer.request(run.config, manifest, run.folder, overwrite=overwrite)
        for name, run in split.runs.items()
    }


def _due(asked: Mapping[str, Request], overwrite: bool) -> list[str]:
    """Returns the runs that are not done, and refuses an output that one of them cannot take up."""
    due = [name for name, each in asked.items() if not each.check_output(overwrite=overwrite)]
    if "central" in due and not overwrite:
        for name in list(asked)[1:]:
            asked[name].check_follows(asked["central"])
    return due


def _is_for_tpu(request: Request) -> bool:
    strategy = request.config[request.mode]["strategy"]
    return strategy == "tpu" or (strategy == "auto" and implied_strategy() == "tpu")


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    """Says that a fault is the twin's, since that has no section of its own to be named by."""
    try:
        yield
    except InputError as error:
        if name != PLAIN:
            raise
        raise InputError(f"{PLAIN}, the run without privacy: {error}") from error

"""Keeps what an earlier config left in an output from passing for a result of the present one."""

import contextlib
import logging
import os
from collections.abc import Sequence

from launch.experiment import plan, repeats
from launch.experiment.plan import PLAIN, Split
from pipeline.errors import InputError
from pipeline.job.output import DatasetFolder
from pipeline.storage.outputs import Output
from training.runs.run_folder import RunFolder

log = logging.getLogger("fedbeam")


def replaced(first: Split) -> list[Output]:
    """Returns what `--overwrite` removes before any training, as that may never come to it.

    These are the twin, the later splits, and a plain run in the place of a private one. A run that
    a warm start needs is spared.
    """
    folders = [os.path.join(first.folder, PLAIN)] if "federated" in first.runs else []
    if plan.is_private(first.config) and _is_plain(own := first.runs["federated"].folder):
        folders.append(own)
    later = repeats.stored(first.folder).values()
    folders += [os.path.join(split, name) for split in later for name in plan.RUNS]
    spared = [f for f in folders if any(run.starts_from(f) for run in first.runs.values())]
    found = [
        *(RunFolder(folder) for folder in folders if folder not in spared),
        *(DatasetFolder(os.path.join(split, plan.DATA)) for split in later),
    ]
    # A link may lead to a run that belongs elsewhere.
    return [each for each in found if each.is_ours() and not os.path.islink(each.path)]


def remove(found: Sequence[Output], output: str) -> None:
    """Removes fedbeam's files from all of these folders, or from none if one is in use."""
    with contextlib.ExitStack() as stack:
        for each in found:
            stack.enter_context(each.lock())
        for each in found:
            each.remove()
    top = Output(output)
    top.prune_above(f"{os.path.relpath(each.path, output)}/" for each in found)


def warn(first: Split, splits: int) -> None:
    """Names what the output holds beside the runs that the report will show."""
    twin = RunFolder(os.path.join(first.folder, PLAIN))
    is_plain = "federated" in first.runs and not plan.is_private(first.config)
    if is_plain and twin.is_ours():
        log.warning("%s is left out of the report, as the config has no privacy.", twin.path)
    stored = repeats.stored(first.folder)
    beyond = [n for n, split in stored.items() if n > splits and _has_runs(split)]
    if beyond and first.runs:
        log.warning(
            "%s holds %d splits, and the report covers only %d. For all, pass --splits %d.",
            *(first.folder, beyond[-1], splits, beyond[-1]),
        )


def _has_runs(split: str) -> bool:
    return any(RunFolder(os.path.join(split, name)).is_ours() for name in plan.RUNS)


def _is_plain(folder: str) -> bool:
    with contextlib.suppress(InputError):
        return not (RunFolder(folder).read_config().get("federated") or {}).get("privacy")
    return False

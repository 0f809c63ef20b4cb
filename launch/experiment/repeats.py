"""Repeats an experiment over fresh splits of its rows, for `fedbeam run --splits`."""

import os
from collections.abc import Collection, Mapping

from federated.config import FederatedConfig
from launch.experiment import plan
from launch.experiment.plan import Split
from pipeline import storage
from pipeline.config import Config, load_config
from pipeline.errors import InputError
from pipeline.prepared.manifest import SPLITS
from pipeline.sections.data_config import DataConfig, data_config

#: Holds a numbered folder for each split after the first.
FOLDER = "splits"

_OTHERWISE = "To repeat over seeds on the same rows, use fedbeam sweep --repeats."


def check(config: Config, splits: int) -> None:
    """Checks the `data` section, and refuses splits that would not be fresh or not be safe."""
    data = data_config(config)
    if isinstance(splits, bool) or not isinstance(splits, int) or splits < 1:
        raise InputError(f"--splits: expected a whole number from 1 up, got {splits!r}.")
    if splits == 1:
        return
    if cause := _why_fixed(data):
        raise InputError(f"--splits: {cause}. {_OTHERWISE}")
    if plan.in_cluster():
        raise InputError(
            "--splits: TF_CONFIG is set, and a process can train only once in a cluster. Unset it, "
            "or run each split by itself, with its own seed and output."
        )
    privacy = plan.is_private(config) and config.section("federated", FederatedConfig).privacy
    if privacy and privacy.seed is not None:
        raise InputError(
            "--splits: with a fixed federated.privacy.seed, every split would get the same noise, "
            "which the difference between two models would cancel. Remove that key."
        )


def split_of(first: Split, number: int) -> Split:
    """Returns the split of this number, with both seeds counted up from those of the `first`."""
    config, folder = first.config, os.path.join(first.folder, FOLDER, str(number))
    seeds = {"seed": config.seed, "data.seed": data_config(config).seed}
    config = load_config(config, [f"{key}={seed + number - 1}" for key, seed in seeds.items()])
    for mode in first.runs.keys() - {plan.PLAIN}:
        for name in plan.RUNS:
            # The first split's run has trained on rows that this split holds out.
            if first.runs[mode].starts_from(os.path.join(first.folder, name)):
                section = config.values[mode]
                start = section["warm_start"] if isinstance(section["warm_start"], Mapping) else {}
                section["warm_start"] = {**start, "run": storage.resolve(f"{folder}/{name}")}
    return Split.of(config, folder)


def stored(output: str) -> dict[int, str]:
    """Returns the folders of the later splits that `output` holds, by number."""
    top = os.path.join(output, FOLDER)
    names = [name for name, kind in storage.entries(top) if kind == "folder" and name.isdecimal()]
    return {int(name): os.path.join(top, name) for name in sorted(names, key=int)}


def _why_fixed(data: DataConfig) -> str | None:
    """Says why another seed would not change the rows on which runs are scored, if so."""
    if data.split.by in ("time", "leave_last_out"):
        return f"data.split.by is {data.split.by}, so every split would hold out the same rows"
    given = _given(data)
    scored = "test" if data.split.test or "test" in given else "validation"
    if scored in given:
        return (
            f"data.source brings its own {scored} rows, so every split would be scored on those. "
            "Have it name only train, and set the shares of data.split"
        )
    return None if data.split.holds_out else "data.split holds out no rows"


def _given(data: DataConfig) -> Collection[str]:
    """Returns the splits that the source fills itself. One that does not say may fill them all."""
    if not data.source.has_splits:
        return ()
    return getattr(data.source, "files", None) or getattr(data.source, "splits", None) or SPLITS

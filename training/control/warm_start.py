"""Puts another run's weights in a model, by name, and says which went where."""

import functools
import logging
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from models.freezing import matching
from models.task import Task
from pipeline import storage
from pipeline.errors import InputError, suggest
from pipeline.prepared.manifest import Manifest
from training import trees
from training.control import encodings, id_uses
from training.control.config import WarmStart
from training.runs import served
from training.runs.run_folder import RunFolder

log = logging.getLogger("fedbeam")

FORMAT_VERSION = 1


def load(
    task: Task, manifest: Manifest, config: Mapping[str, Any], mode: str, output: str
) -> dict[str, Any]:
    """Assigns the variables of the task's model. Returns the content of `warm_start.json`."""
    settings, key = WarmStart.model_validate(config[mode]["warm_start"]), f"{mode}.warm_start"
    try:
        if storage.resolve(settings.run) == storage.resolve(output):
            raise InputError("it is this run's own output. Choose another output.")
        run = RunFolder(settings.run)
        old, old_config = run.read_manifest(), run.read_config()
        was_finished = run.read_result() is not None
        step, source = served.of_run(run.path)
    except InputError as error:
        raise InputError(f"{key}.run: {error}") from None
    fresh = {name: np.asarray(value) for name, value in task.initial_weights().items()}
    origins = _origins(settings.rename, source, fresh, f"{key}.rename")

    left = {name: "not in the source" for name in fresh if name not in origins}
    untrained = matching(served.personal(old_config), source, f"{key}.run")
    left |= {name: "personal in the source" for name in origins if origins[name] in untrained}
    left |= dict.fromkeys(sorted(matching(settings.skip, fresh, f"{key}.skip")), "skipped")
    loaded = {name: origins[name] for name in fresh if name not in left}
    if not loaded:
        raise InputError(
            f"{key}: nothing would load. The source has {_some(source)}, and the model has "
            f"{_some(fresh)}. Pair them in {key}.rename."
        )

    values, rows = {name: source[origin] for name, origin in loaded.items()}, {}
    by_value = set()
    for name in (name for name in loaded if name in task.tables):
        features = task.tables[name].features
        before = encodings.vocabulary(old, loaded[name], features)
        after = encodings.vocabulary(manifest, name, features)
        if before is None or after is None:
            continue
        if remapped := encodings.remap_rows(values[name], before, fresh[name], after):
            by_value.add(name)
            if before != after:
                values[name], rows[name] = remapped[0], {"shared": remapped[1], "of": len(after)}
    changed = _changes(old, manifest, settings, key)
    _check_meanings(task, manifest, changed, by_value, left.keys() & source.keys(), settings, key)
    for name, value in values.items():
        if value.shape != fresh[name].shape:
            raise InputError(
                f"{key}: {name} has the shape {fresh[name].shape}, but {loaded[name]} of "
                f"{run.path} has {value.shape}. Make the models agree, or list it in {key}.skip."
            )
    for name, variable in zip(fresh, task.model.weights, strict=True):
        if name in values:
            variable.assign(values[name])
    task.load(task.initial_weights())

    report = {
        "format_version": FORMAT_VERSION,
        "run": run.path,
        "step": step,
        "was_finished": was_finished,
        "weights_sha256": trees.sha256(source),
        "loaded": loaded,
        "rows_by_value": rows,
        "not_loaded": left,
        "unused": [name for name in source if name not in loaded.values()],
        "rescaled": encodings.rescaled(old, manifest),
    }
    _log_report(mode, report)
    return report


def check_scaling(report: Mapping[str, Any], settings: WarmStart, mode: str) -> None:
    """Refuses the columns of `load`'s report that could not take the source's statistics."""
    for name in (name for name in report["rescaled"] if name not in settings.allow_changed):
        raise InputError(
            f"{mode}.warm_start: '{name}' has its own mean and std in the config, or values far "
            f"from those that {settings.run} was trained on, or is another label, so weights would "
            "be misread. Prepare it as for that run, or list the layers that depend on it in "
            f"{mode}.warm_start.skip and '{name}' in {mode}.warm_start.allow_changed."
        )


def _origins(
    rename: Mapping[str, str], source: Collection[str], model: Collection[str], key: str
) -> dict[str, str]:
    """Maps each of the model's variables to its name in the source, if it has one."""
    renamed: dict[str, str] = {}
    for old, new in rename.items():
        if not (names := [name for name in source if f"{name}/".startswith(f"{old}/")]):
            raise InputError(f"{key}: the source has no variable '{old}'. {suggest(old, source)}")
        pairs = {new + name.removeprefix(old): name for name in names}
        if not pairs.keys() & set(model):
            raise InputError(f"{key}: the model has no variable '{new}'. {suggest(new, model)}")
        if twice := pairs.keys() & renamed.keys():
            raise InputError(f"{key}: two variables would become {min(twice)}. Remove one.")
        renamed |= pairs
    origins = {name: name for name in source if name not in renamed.values()} | renamed
    return {name: origins[name] for name in model if name in origins}


def _changes(old: Manifest, new: Manifest, settings: WarmStart, key: str) -> dict[str, str]:
    """Maps each column whose encoding changed, and is not in `allow_changed`, to what differs."""
    columns = [*old.features, *new.features, *(m.label.column for m in (old, new) if m.label)]
    for name in settings.allow_changed:
        if name not in columns:
            raise InputError(
                f"{key}.allow_changed: '{name}' is no feature or label. {suggest(name, columns)}"
            )
    changes = encodings.changes(old, new)
    return {name: what for name, what in changes if name not in settings.allow_changed}


def _check_meanings(
    task: Task,
    manifest: Manifest,
    changed: Mapping[str, str],
    by_value: set[str],
    left_out: set[str],
    settings: WarmStart,
    key: str,
) -> None:
    """Refuses weights whose shapes agree while their ids mean something else.

    A changed feature is safe only if it feeds tables alone, and each of those was `left_out` or
    had its rows matched `by_value`.
    """
    beyond_tables = functools.cache(lambda: id_uses.beyond_tables(task, manifest))
    for name, what in changed.items():
        tables = {path for path, table in task.tables.items() if name in table.features}
        safe = left_out | by_value if what == "vocabulary" else left_out
        if not tables or not tables <= safe or name in beyond_tables():
            how = "is in only one of" if what == "presence" else f"differs in its {what} between"
            raise InputError(
                f"{key}: '{name}' {how} this dataset and that of {settings.run}, so weights would "
                f"be misread. Prepare it as that run's dataset.json shows, or list the layers "
                f"that depend on it in {key}.skip and '{name}' in {key}.allow_changed."
            )


def _log_report(mode: str, report: Mapping[str, Any]) -> None:
    loaded, left = report["loaded"], report["not_loaded"]
    names = [
        name if name == origin else f"{name} (was {origin})" for name, origin in loaded.items()
    ]
    log.info(
        "%s: loaded %d of %d variables from %s: %s.",
        *(mode, len(loaded), len(loaded) + len(left), report["run"], _some(names)),
    )
    for name, rows in report["rows_by_value"].items():
        log.info("%s: %s has rows for %d of its %d values.", mode, name, rows["shared"], rows["of"])
    if left:
        log.info("%s: not loaded: %s.", mode, _some([f"{n} ({why})" for n, why in left.items()]))


def _some(names: Collection[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + more

"""Decides which columns become features."""

import dataclasses

import numpy as np

from launch.init import features
from launch.init.features import FeatureGuess
from launch.init.leaks import find_leaks
from launch.init.sampling import DataSample
from pipeline.errors import InputError
from pipeline.prepared.manifest import CLIENT_ID
from pipeline.sections.data_config import MAX_FEATURES


def select_features(
    sample: DataSample, format: str, label_type: str | None, owners: np.ndarray | None
) -> dict[str, FeatureGuess]:
    """Returns a guess for every column but the label and the client. At least one is kept.

    Args:
        owners: Each row's client, if each client has about one label.
    """
    choices = _choose(sample, format)
    if label_type:
        _mark_leaks(sample, choices, label_type == "number", owners)
    kept = [name for name, choice in choices.items() if not choice.left_out]
    for name in kept[MAX_FEATURES:]:
        choices[name] = choices[name].leave_out(f"is past the limit of {MAX_FEATURES:,} features")
    if not kept:
        _keep_one(sample, choices)
    return choices


def _choose(sample: DataSample, format: str) -> dict[str, FeatureGuess]:
    choices = {}
    for name in sample.names:
        if name in (sample.label, sample.client) or (format == "text" and name != "text"):
            continue
        if name in sample.faults:
            choice = FeatureGuess("categorical", "").leave_out(sample.faults[name])
        elif name in sample.compound:
            choice = features.of_compound(*sample.compound[name])
        elif _precedes_label(sample, name):
            keys = {"tokenizer": "character", "lowercase": False}
            choice = FeatureGuess("text", "the characters before the label", keys)
        elif format == "text":
            choice = FeatureGuess("text", sample.profiles[name].describe())
        else:
            choice = features.of_values(sample.profiles[name], sample.folder, sample.is_whole)
        if name == CLIENT_ID:
            choice = choice.leave_out(f"may be the client: give --client {CLIENT_ID}")
        choices[name] = choice
    return choices


def _precedes_label(sample: DataSample, name: str) -> bool:
    """Returns whether a column is a stretch of text, and the label its next character."""
    is_next = sample.label and sample.profiles[sample.label].are_characters
    return bool(is_next) and sample.profiles[name].share(r"\S \S.* \S") > 0.9


def _mark_leaks(
    sample: DataSample, choices: dict[str, FeatureGuess], is_number: bool, owners: np.ndarray | None
) -> None:
    assert sample.label
    names = [n for n, c in choices.items() if not c.left_out and n in sample.profiles]
    columns = [sample.profiles[name] for name in names]
    for leak in find_leaks(sample.profiles[sample.label], is_number, columns, owners):
        choice = choices[leak.column]
        if leak.is_certain:
            choices[leak.column] = choice.leave_out(leak.reason)
        else:
            note = f"{leak.reason}. Remove it unless it is known when you predict"
            choices[leak.column] = dataclasses.replace(choice, note=note, warns=True)


def _keep_one(sample: DataSample, choices: dict[str, FeatureGuess]) -> None:
    """Keeps the best of the features that were left out, as a config needs one."""
    fit = (n for n, c in choices.items() if c.type not in ("date", "image") and n != CLIENT_ID)
    spare = [name for name in fit if name not in sample.faults]
    if not spare:
        reasons = "".join(
            f" '{name}' {choice.note.rstrip('.')}." for name, choice in choices.items()
        )
        raise InputError(f"No column is left to be a feature.{reasons[:500]} Check the files.")
    name = max(spare, key=lambda name: choices[name].type == "numeric")
    note = f"{choices[name].note}, but no better feature is left"
    choices[name] = dataclasses.replace(choices[name], note=note, left_out=False, warns=True)

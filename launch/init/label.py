"""Guesses `data.label`, and checks the held-out files' labels against it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from launch.init.features import holds_identifiers, is_picture
from launch.init.files import words
from launch.init.profile import Profile
from launch.init.sampling import DataSample
from pipeline.errors import InputError
from pipeline.sections.labels import missing_marker_among

#: Whole numbers with more values than this are a quantity, unless the column's name says otherwise.
_MOST_NUMBERED_CLASSES = 20
_MOST_COMPARED = 1000
_CLASS_WORDS = {"label", "class", "category", "digit"}
_QUANTITY_WORDS = {"rating", "score", "stars", "count", "price", "amount", "age"}
_BINARY = ({"0", "1"}, {"0.0", "1.0"}, {"false", "true"}, {"no", "yes"})


@dataclasses.dataclass(frozen=True)
class LabelGuess:
    """Holds a guessed `data.label`.

    `absent` holds the cells of a class label that stand for none, as `NA` among numbers does.
    """

    keys: dict[str, Any]
    note: str
    absent: list[str]
    warnings: list[str]


def guess_label(sample: DataSample, format: str) -> LabelGuess:
    assert sample.label
    name, train, held_out = sample.label, sample.profiles[sample.label], sample.held_out
    are_classes = format == "images" or sample.has_classes
    if not train.present:
        raise InputError(f"--label: '{name}' has no value in the first rows. Name another column.")
    if not are_classes and _is_quantity(train, sample):
        note = f"{train.describe_range()}; for yes or no, write type: binary and above: NUMBER"
        return LabelGuess({"column": name, "type": "number"}, note, [], [])

    values = train.values.to_pylist()
    absent = [] if train.words or not train.is_number else _not_numbers(train)
    while not are_classes and (gap := missing_marker_among(set(values) - set(absent))):
        absent.append(gap)
    spellings = _respellings(train, list(held_out.values()))
    classes = {spellings.get(value, value) for value in values} - set(absent)
    is_binary = {value.lower() for value in classes} in _BINARY
    keys: dict[str, Any] = {"column": name, "type": "binary" if is_binary else "class"}
    if spellings:
        keys["map"] = spellings
    warnings = []
    if len(classes) == 1:
        warnings.append(f"The label '{name}' has one class in the rows that were read.")
    elif len(classes) > max(20, train.present / 2):
        warnings.append(
            f"Most rows have their own value of the label '{name}'. Is it the right one?"
        )
    for split, other in held_out.items():
        if len(other.values) == 1 < len(classes) and other.present >= 20:
            only = other.values[0].as_py()[:40]
            warnings.append(
                f"Every {split} label is '{only}'. If it is a placeholder, drop {split}."
            )
    note = train.describe()
    if train.is_number and len(classes) > 2 and not are_classes:
        note += "; if they are a quantity, write type: number"
    return LabelGuess(keys, note, absent, warnings)


def _is_quantity(label: Profile, sample: DataSample) -> bool:
    distinct, named = len(np.unique(label.finite)), set(words(label.name))
    if not label.is_number or distinct <= 2 or holds_identifiers(label):
        return False
    if not label.is_whole or named & _QUANTITY_WORDS:
        return True
    many = distinct > min(_MOST_NUMBERED_CLASSES, label.present / 2)
    if not many or named & _CLASS_WORDS:
        return False
    # Classes are numbered from 0 or 1, with few gaps.
    if not (0 <= label.finite.min() <= 1 and label.finite.max() < 1.25 * distinct):
        return True
    has_pictures = any(is_picture(*each) for each in sample.compound.values())
    others = [each for each in sample.profiles.values() if each is not label and each.is_number]
    return not (has_pictures or _has_no_order(label, others))


def _has_no_order(label: Profile, columns: Sequence[Profile]) -> bool:
    """Returns whether the columns tell neighbouring labels apart as well as any others."""
    has_label = np.isfinite(truth := label.row_numbers())
    _, groups, sizes = np.unique(truth[has_label], return_inverse=True, return_counts=True)
    steps, spreads = 0.0, 0.0
    for column in columns[:_MOST_COMPARED]:
        x = np.nan_to_num(column.row_numbers()[has_label])
        means = np.bincount(groups, x) / sizes
        # Chance alone gives the means a spread of about 1 in these units.
        if x.var() and (sizes * (means - x.mean()) ** 2).mean() > 3 * x.var():
            steps += np.square(np.diff(means)).mean() / 2 / x.var()
            spreads += means.var() / x.var()
    return steps > 0.7 * spreads


def _not_numbers(label: Profile) -> list[str]:
    return label.values.filter(np.isnan(label.numbers)).to_pylist()


def _respellings(train: Profile, held_out: list[Profile]) -> dict[str, str]:
    """Maps `1.0` to `1`, and a held-out `>50K.` to train's `>50K`."""
    usual: dict[float | str, str] = {}
    mapping = {}
    for profile in (train, *held_out):
        by_number = train.is_number and not train.is_code
        known = set(train.values.to_pylist())
        values = profile.values.to_pylist()
        for place in np.argsort(-profile.counts, kind="stable").tolist():
            value = values[place]
            is_number = by_number and np.isfinite(profile.numbers[place])
            plain = value if train.are_characters else value.casefold().rstrip(". ")
            key = profile.numbers[place] if is_number else plain
            if profile is train:
                usual.setdefault(key, value)
            # Within train, `a` and `A` may well be two classes.
            if usual.get(key, value) != value and (is_number or value not in known):
                mapping[value] = usual[key]
    return mapping

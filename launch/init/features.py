"""Guesses what type of feature a column is, or why it should be none."""

import dataclasses
import math
import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from launch.init.files import words
from launch.init.profile import Profile
from launch.terminal import plural
from pipeline import storage
from pipeline.errors import InputError
from pipeline.sources import kinds
from pipeline.sources.base import Column, Kind
from pipeline.sources.kinds import list_spellings
from pipeline.sources.kinds.times.formats import UNITS

#: A larger image is scaled to this, which keeps the first model small.
_IMAGE_SIDE = 64
_FEWEST_PIXELS = 20 * 20
_TRIAL_VALUES = 2000
_ID_WORDS = {"id", "uuid", "guid", "key", "index", "idx", "rowid", "userid", "unnamed"}
_CODE_WORDS = {"code", "zip", "zipcode", "postcode", "phone"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "created", "updated", "epoch"}
_SENTINELS = (-9, -99, -999, -9999, -99999)


@dataclasses.dataclass(frozen=True)
class FeatureGuess:
    """Holds a guessed entry of `data.features`.

    Attributes:
        note: What the sample showed, or why it is `left_out`.
        warns: Whether the note is a warning too.
    """

    type: str
    note: str
    keys: dict[str, Any] = dataclasses.field(default_factory=dict)
    left_out: bool = False
    warns: bool = False

    @property
    def value(self) -> Any:
        return {"type": self.type, **self.keys} if self.keys else self.type

    def leave_out(self, why: str, *, warns: bool = True) -> "FeatureGuess":
        return dataclasses.replace(self, note=why, left_out=True, warns=warns)


def of_values(profile: Profile, folder: str, is_whole: bool) -> FeatureGuess:
    """Guesses the feature for a column of single values.

    `folder` holds their file, and `is_whole` is true if no row went unseen.
    """
    plain = FeatureGuess("categorical", profile.describe())
    if not profile.present:
        return plain.leave_out(f"has no value in {'any row' if is_whole else 'the first rows'}")
    if len(profile.values) == 1 and profile.present == len(profile.codes) > 1 and is_whole:
        return plain.leave_out("has the same value in every row", warns=False)
    for guess in (_date, _list, lambda each: _image_paths(each, folder)):
        if choice := guess(profile):
            return choice
    if _is_id(profile):
        return plain.leave_out("looks like an id: nearly every row has its own value")
    if profile.is_number and not holds_identifiers(profile):
        return _numeric(profile)
    is_varied = len(profile.values) > max(20, profile.present / 10)
    if profile.share(r"(\S+\s+){7}\S") > 0.5 or (is_varied and _is_prose(profile)):
        return FeatureGuess("text", profile.describe())
    return plain


def of_compound(kind: Kind, cells: pa.Array) -> FeatureGuess:
    """Guesses the feature for a column of lists or images, in a format that has types."""
    if kind == "numbers" and is_picture(kind, cells):
        side = math.isqrt(cells.type.list_size)
        return FeatureGuess(
            "image", f"{side}x{side} numbers that look like pixels", {"size": [side] * 2}
        )
    if kind == "numbers":
        return FeatureGuess("vector", plural(cells.type.list_size, "number"))
    if kind == "texts":
        return FeatureGuess("multi", Profile("", cells.flatten()).describe())
    shapes, counts = np.unique(cells.drop_null().to_pylist(), axis=0, return_counts=True)
    height, width, _ = shapes[counts.argmax()].tolist()
    scale = _IMAGE_SIDE / max(height, width)
    size = {"size": [max(round(side * scale), 1) for side in (height, width)]} if scale < 1 else {}
    return FeatureGuess("image", f"most are {height}x{width} pixels", size)


def is_picture(kind: Kind, cells: pa.Array) -> bool:
    """Returns whether `cells` are images, or lists with the length and values of square ones."""
    if kind != "numbers":
        return kind == "image_shape"
    length, numbers = cells.type.list_size, cells.flatten().to_numpy()
    if length < _FEWEST_PIXELS or math.isqrt(length) ** 2 != length or not len(numbers):
        return False
    most = 255 if (numbers % 1 == 0).all() else 1
    return bool(numbers.min() >= 0 and 0.9 * most <= numbers.max() <= most)


def holds_identifiers(profile: Profile) -> bool:
    """Returns whether a column's whole numbers are ids, as in `movieId`, and no quantities."""
    last = set(words(profile.name)[-1:])
    return profile.is_code or (profile.is_whole and bool(last & (_ID_WORDS | _CODE_WORDS)))


def _is_id(profile: Profile) -> bool:
    is_named = bool(_ID_WORDS.intersection(words(profile.name)[-1:]))
    if profile.present < (2 if is_named else 20) or len(profile.values) < 0.95 * profile.present:
        return False
    if not profile.is_number:
        return not _is_prose(profile)
    # Prices may all differ too, but only a counter leaves so few gaps.
    is_counter = profile.is_whole and np.ptp(profile.finite) < 1.5 * len(profile.finite)
    return is_counter or holds_identifiers(profile)


def _is_prose(profile: Profile) -> bool:
    # Chinese, Japanese and Thai put no spaces between words.
    return profile.share(r"\pL\S*\s+\S+\s+\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}") > 0.4


def _numeric(profile: Profile) -> FeatureGuess:
    least, *rest = np.unique(profile.finite)[:2]
    if least in _SENTINELS and rest and rest[0] >= 0:
        note = f"has {least:g} among positive numbers: if that means none, list it as missing"
        return FeatureGuess("numeric", note, warns=True)
    return FeatureGuess("numeric", profile.describe_range())


def _date(profile: Profile) -> FeatureGuess | None:
    if profile.is_number:
        is_time = _TIME_WORDS.intersection(words(profile.name)) and np.median(profile.finite) > 1e7
    else:
        is_time = profile.share(r"^.{0,20}\d.*[-/.,\s年].*\d.{0,20}$") > 0.9
    if not is_time:
        return None
    try:
        column = _trial(Column(profile.name, "time", "data.features.NAME"), profile)
    except InputError as error:
        if profile.is_number:
            return None
        cause = str(error).removeprefix("data.features.NAME: ").replace("data.features.NAME.", "")
        return FeatureGuess("date", "", {"format": "day_first"}).leave_out(f"is unclear: {cause}")
    if not column:
        return None
    # Stated, a unit would also take the numbers of a later file that has another.
    keys = {"format": column.format} if column.format and column.format not in UNITS else {}
    return FeatureGuess("date", f"such as {profile.values[0].as_py()[:40]}", keys)


def _list(profile: Profile) -> FeatureGuess | None:
    if profile.is_number or profile.share(r"^\+?[\d -]{7,18}$") > 0.5:  # Or telephone numbers.
        return None
    if profile.share(r"^[\[({]?\s*[-+.\deE]+([\s,;|]+[-+.\deE]+)+\s*[\])}]?$") > 0.9:
        try:
            column = _trial(Column(profile.name, "numbers"), profile)
        except InputError:
            column = None
        if column and column.shape:
            return FeatureGuess("vector", plural(column.shape[0] or 0, "number"))
    if profile.share(r"""(?s)^\[\s*(["'\d].*)?\]$""") > 0.9:
        are_printed = profile.share(list_spellings.LITERAL) == 1  # They need no separator.
        return FeatureGuess("multi", profile.describe(), {} if are_printed else {"separator": ","})
    for separator in "|;,":
        if profile.share(f"[{separator}]") < 0.2:
            continue
        items = pc.utf8_trim_whitespace(pc.split_pattern(profile.values, separator).flatten())
        # Tags come back in other cells. The parts of a sentence or of an address do not.
        if len(items.unique()) <= min(len(items) / 2, len(profile.values)):
            return FeatureGuess("multi", Profile("", items).describe(), {"separator": separator})
    return None


def _image_paths(profile: Profile, folder: str) -> FeatureGuess | None:
    if profile.share(r"(?i)\.(jpe?g|png|gif|bmp|webp|tiff?)$") < 0.9:
        return None
    choice = FeatureGuess("image", "paths of images", {"size": _IMAGE_SIDE})
    paths = [path for path in profile.values[:10].to_pylist() if storage.is_local(path)]
    if any(storage.exists(os.path.join(folder, path)) for path in paths):
        return choice
    return choice.leave_out("names images that are not beside the table: give their folder as root")


def _trial(column: Column, profile: Profile) -> Column | None:
    """Returns the column as the job would settle it, if it then reads nearly all values."""
    step = -(-len(profile.values) // _TRIAL_VALUES)
    cells, spelling = profile.values[::step], kinds.Spelling()
    column = kinds.settle(column, lambda c: kinds.convert(cells, c, spelling).values.drop_null())
    failed = list(kinds.convert(cells, column, spelling).failures)
    counts = profile.counts[::step]
    return column if counts[failed].sum() <= 0.005 * counts.sum() else None

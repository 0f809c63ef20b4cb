"""Reads the public values that a config gives in place of the train split's private ones."""

from collections import Counter
from typing import Annotated, Any, Self

import pydantic

from pipeline import schema
from pipeline.errors import InputError
from pipeline.sources.encoding import read_text
from pipeline.storage import hub

MAX_FILE_BYTES = 64 << 20


class Scaling(schema.Section):
    """Adds the keys for a public mean and standard deviation.

    Attributes:
        mean: A public mean to standardize by, in place of train's.
        std: The same for the standard deviation.
    """

    mean: schema.Number | None = None
    std: schema.Positive | None = None

    @pydantic.model_validator(mode="after")
    def _check_pair(self) -> Self:
        check_pair(self.mean, self.std)
        return self


def check_pair(mean: object, std: object) -> None:
    if (mean is None) != (std is None):
        raise schema.key_error("mean" if mean is None else "std", "give both mean and std.")


def absent(section: schema.Section, *keys: str) -> list[str]:
    return [key for key in keys if getattr(section, key) is None]


def _read_if_file(value: Any, info: pydantic.ValidationInfo) -> Any:
    if not isinstance(value, str):
        return value
    return [line for line in _lines(value, info) if line.strip()]


def _read_pieces(value: Any, info: pydantic.ValidationInfo) -> Any:
    if not isinstance(value, str):
        return value
    path = hub.vocabulary_file(schema.resolve_path(value, info))
    return [line.strip(" \t") for line in _lines(path, info)]


def _lines(value: str, info: pydantic.ValidationInfo) -> list[str]:
    """Reads a file of values. They join the config, so a changed file is a changed config."""
    path = schema.resolve_path(value, info)
    try:
        lines = read_text(path, None, MAX_FILE_BYTES).rstrip("\n").split("\n")
    except InputError as error:
        cause = str(error).partition(" Set data.source")[0].rstrip(".")
        raise ValueError(f"{cause}. Give a list, or a file in UTF-8 with a value a line") from None
    if tabbed := next((line for line in lines if "\t" in line.strip()), None):
        raise ValueError(f"{path} has several columns, as in {tabbed[:60]!r}. Keep only the values")
    return lines


def _check_values(values: list[str]) -> list[str]:
    values = [value if value == " " else value.strip() for value in values]
    if not values or "" in values:
        raise ValueError("give at least one value, and no empty one")
    ((value, count),) = Counter(values).most_common(1)
    if count > 1:
        raise ValueError(f"{value[:60]!r} is there {count} times. Keep one")
    return values


def _check_pieces(pieces: list[str]) -> list[str]:
    if not any(pieces):
        raise ValueError("give at least one piece")
    if spaced := next((piece for piece in pieces if " " in piece), None):
        raise ValueError(f"{spaced[:60]!r} holds a space, so is no piece. Give BERT's vocab.txt")
    return pieces


#: Different values in a set order: a list, or a file with one on each line.
Listed = Annotated[
    list[schema.Text],
    pydantic.BeforeValidator(_read_if_file, schema.Path | list[schema.Text]),
    pydantic.AfterValidator(_check_values),
]
#: BERT's vocab.txt, a model that has one, or a list. A line's number is an id, so blank and
#: repeated ones stay.
Pieces = Annotated[
    list[schema.Text],
    pydantic.BeforeValidator(_read_pieces, schema.Path | list[schema.Text]),
    pydantic.AfterValidator(_check_pieces),
]

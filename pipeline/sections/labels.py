"""Defines `data.label`: how the label is read and stored, and what its values must look like."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from pipeline import schema, spellings
from pipeline.errors import InputError
from pipeline.features import public
from pipeline.prepared import float64
from pipeline.prepared.manifest import LabelInfo
from pipeline.sections.filters import Values
from pipeline.sources.base import Column

MAX_CLASSES = 100_000

#: The spellings of a binary label that need no `positive`, in any case: negative to positive.
_PLAIN_BINARY = {"0": "1", "0.0": "1.0", "false": "true", "no": "yes"}
#: Values that train lacks are strays up to this many examples, or up to this share of a split.
_STRAY_EXAMPLES, _STRAY_SHARE = 5, 0.01


class Label(public.Scaling):
    """Configures what a model is to predict.

    Attributes:
        column: The column that holds it.
        type: One of several classes, a number, or one of two sides.
        above: For `binary`: a number greater than this is positive.
        positive: For `binary`: the values that are positive.
        map: Replaces spellings before anything else looks at the label.
        vocabulary: Every value that it may have, in the order of the model's outputs.
        exact: Whether `A`, `01` and `1.0` are other values than an `a` or `1` that `positive` or
            `map` names. If absent, the job stops where it meets one.
    """

    column: schema.Text
    type: Literal["class", "number", "binary"] = "class"
    above: schema.Number | None = None
    positive: Values | None = None
    map: dict[schema.Text, schema.Text] = pydantic.Field(default_factory=dict)
    vocabulary: public.Listed | None = None
    exact: bool | None = None

    @pydantic.model_validator(mode="after")
    def _check_keys(self) -> Self:
        for key in ("above", "positive"):
            if getattr(self, key) is not None and self.type != "binary":
                raise schema.key_error(key, "this key needs type: binary.")
        if self.above is not None and self.positive:
            raise ValueError("give above or positive, not both")
        if self.map and not self.is_text:
            raise schema.key_error("map", "only a label of text can be mapped, not a number.")
        if "" in self.map.values():
            raise schema.key_error("map", "a label cannot be empty. Drop rows with data.filters.")
        if self.vocabulary and not self.is_text:
            raise schema.key_error("vocabulary", "only a label of text has one, not a number.")
        if self.std and self.type != "number":
            raise schema.key_error("mean", "this key needs type: number.")
        return self

    def left_to_train(self) -> list[str]:
        """Returns the absent keys that a model needs, and that are taken from train."""
        if self.type == "number":
            return public.absent(self, "mean", "std")
        return public.absent(self, "vocabulary") if self.is_text else []

    @property
    def is_text(self) -> bool:
        return self.type != "number" and self.above is None

    @property
    def source_column(self) -> Column:
        if not self.is_text:
            return Column(self.column, "number", "data.label.column")
        has_space = " " in (*self.map, *(self.positive or ()), *(self.vocabulary or ()))
        is_open = self.type == "class" and not self.vocabulary
        verbatim = has_space or (None if is_open else False)
        return Column(self.column, "text", "data.label.column", verbatim=verbatim)

    def store(self, column: pa.Array) -> pa.Array:
        if self.above is not None:
            return float64.narrowed_on_its_side(column, self.above)
        if not self.map:
            return column
        # A key that is spelt just like the cell wins over one that only stands for it.
        new = {cell: to for old, to in self.map.items() for cell in spellings.meant_by([old])}
        new |= self.map
        targets = spellings.canonical(pa.array(new.values()), verbatim=True)
        places = self._named("map", list(new), targets.to_pylist()).find(column)
        return pc.coalesce(targets.take(places), column)

    def _named(
        self, key: str, values: list[str], distinct: Collection[str]
    ) -> spellings.NamedValues:
        known = [*distinct, *self._classes]
        return spellings.NamedValues(
            pa.array(values), f"data.label.{key}", self.exact, "data.label.exact", known
        )

    @property
    def _classes(self) -> list[str]:
        """Returns the given `vocabulary`, spelt as cells are."""
        given = pa.array(self.vocabulary or [], pa.string())
        return spellings.canonical(given, verbatim=True).to_pylist()

    def _is_positive(self, stored: pa.Array) -> pa.Array:
        if not self.positive:
            return pc.is_in(pc.utf8_lower(stored), pa.array(_PLAIN_BINARY.values()))
        return (
            self._named("positive", spellings.meant_by(self.positive), ()).find(stored).is_valid()
        )

    def positive_among(self, values: list[str]) -> list[str]:
        cells = pa.array(values, pa.string())
        return cells.filter(self._is_positive(cells)).to_pylist()

    def with_both_sides(self, values: list[str]) -> list[str]:
        """Adds to some spellings of a binary label those of a side that the config implies."""
        if self.positive:
            return values if self.positive_among(values) else sorted({*values, *self.positive})
        partners = _PLAIN_BINARY | {yes: no for no, yes in _PLAIN_BINARY.items()}
        if len(values) != 1:
            return values
        (value,), partner = values, partners[values[0].lower()]
        case = str.upper if value.isupper() else str.title if value.istitle() else str.lower
        return sorted([value, case(partner)])

    def classes(self, stored: pa.Array) -> pa.Array:
        """Returns each example's class by name; "0" and "1" for a binary label."""
        if self.type == "class":
            return stored
        if self.above is not None:
            with np.errstate(over="ignore"):
                positive = pc.greater(stored, np.float32(self.above))
        else:
            positive = self._is_positive(stored)
        return pc.if_else(positive, "1", "0")

    def tally(self, stored: pa.Array) -> Counter[str]:
        """Counts how often each spelling occurs; with `above`, each class."""
        if self.type == "number":
            return Counter()
        values, counts = (stored if self.is_text else self.classes(stored)).value_counts().flatten()
        self._check_size(len(values))
        return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))

    def describe(self, tallies: Mapping[str, Counter[str]]) -> LabelInfo:
        """Returns the label's manifest entry, statistics aside, from each split's tally."""
        info = LabelInfo(column=self.column, type=self.type, above=self.above)
        train, everywhere = tallies["train"], sum(tallies.values(), Counter[str]())
        self._check_size(len(everywhere))
        if self.type == "number":
            return info.model_copy(update={"mean": self.mean, "std": self.std})
        if self.above is not None:
            return info.model_copy(update={"counts": [train["0"], train["1"]]})
        if (
            self.type == "class"
            and not self.vocabulary
            and (gap := missing_marker_among(everywhere))
        ):
            raise InputError(
                f"data.label: '{self.column}' holds {gap!r}, as R and pandas write a gap. If it is "
                "one, add it to data.source.missing. If it is a class, list all the classes in "
                "data.label.vocabulary."
            )
        vocabulary = self._classes or sorted(train)
        if self.vocabulary:
            self._check_listed(everywhere)
            everywhere = Counter(vocabulary)
        counts, positive = [train[value] for value in vocabulary], None
        if self.type == "binary":
            positive = self._positive_spellings(everywhere)
            positives = sum(train[value] for value in positive)
            counts = [train.total() - positives, positives]
        return info.model_copy(
            update={"vocabulary": vocabulary, "counts": counts, "positive": positive}
        )

    def review(
        self, info: LabelInfo, tallies: Mapping[str, Counter[str]], own_files: Collection[str]
    ) -> list[str]:
        """Warns of values that train lacks, and refuses those that look like other spellings.

        Args:
            own_files: The splits that have files of their own. The others cannot spell differently.
        """
        warnings = []
        if info.counts and np.count_nonzero(info.counts) == 1:
            warnings.append(f"The train split has a single class of '{self.column}'.")
        if (
            self.type == "class"
            and self.exact is None
            and (pair := _near_duplicates(tallies["train"]))
        ):
            warnings.append(
                f"The labels {pair[0]!r} and {pair[1]!r} count as two values of '{self.column}'. "
                "If they are one, join them with data.label.map."
            )
        if not self.is_text or self.vocabulary or (self.type == "binary" and not self.positive):
            return warnings
        positive = set(info.positive or ())
        known = positive.union(tallies["train"])
        for split, tally in tallies.items():
            unseen = Counter({value: n for value, n in tally.items() if value not in known})
            if not unseen:
                continue
            count, total = unseen.total(), tally.total()
            finding = (
                f"{count:,} of {total:,} {split} examples have a label that train lacks: "
                f"{_list(unseen)}."
            )
            many = count > min(max(_STRAY_EXAMPLES, _STRAY_SHARE * total), total / 2)
            # Where positives are recognised, a new spelling may well be just another negative.
            if many and split in own_files and positive.isdisjoint(tally):
                raise InputError(
                    f"data.label: {finding} Train has {_list(tallies['train'])}. Give other "
                    "spellings in data.label.map, or drop these rows with data.filters."
                )
            warnings.append(f"{finding} If it is another spelling, give it in data.label.map.")
        return warnings

    def _positive_spellings(self, seen: Counter[str]) -> list[str]:
        if self.positive:
            positive = pa.array(self.positive_among(sorted(seen)), pa.string())
            for value in self.positive:
                if spellings.rough(pa.array([value]))[0] not in spellings.rough(positive):
                    raise InputError(
                        f"data.label.positive: '{value}' never occurs in '{self.column}'. "
                        f"Choose from: {_list(seen)}."
                    )
            return positive.to_pylist()
        plain = {*_PLAIN_BINARY, *_PLAIN_BINARY.values()}
        if any(value.lower() not in plain for value in seen):
            raise InputError(
                f"data.label: '{self.column}' holds {_list(seen)}. Say which of them are positive "
                "with data.label.positive, or give a threshold with data.label.above."
            )
        positive = sorted(value for value in seen if value.lower() not in _PLAIN_BINARY)
        return positive or [_PLAIN_BINARY[min(seen).lower()]]

    def _check_listed(self, seen: Counter[str]) -> None:
        listed = set(self._classes)
        self._check_size(len(listed))
        if others := Counter({value: n for value, n in seen.items() if value not in listed}):
            raise InputError(
                f"data.label.vocabulary: '{self.column}' also holds {_list(others)}. List these "
                "too, give them in data.label.map, or drop their rows with data.filters."
            )

    def _check_size(self, values: int) -> None:
        if values > MAX_CLASSES:
            raise InputError(
                f"data.label: '{self.column}' has more than the limit of {MAX_CLASSES:,} different "
                "values. If it is a quantity, give type: number."
            )


def missing_marker_among(values: Collection[str]) -> str | None:
    """Returns a value that surely means missing. Among codes such as DE, NA is a place."""
    has_codes = any(
        2 <= len(value) <= 4 and value.isalpha() and value.isupper() and value != "NA"
        for value in values
    )
    gaps = ["NaN", "nan", "<NA>", "#N/A", *["NA"] * (not has_codes)]
    return next((gap for gap in gaps if gap in values), None)


def _near_duplicates(labels: Collection[str]) -> tuple[str, str] | None:
    """Returns two labels that may be one in two spellings, as `1` and `1.0`, or `Yes` and `yes`."""
    words = [label for label in sorted(labels) if len(label) > 1 or label.isdigit()]
    firsts: dict[str, str] = {}
    for label, rough in zip(words, spellings.rough(pa.array(words, pa.string())), strict=True):
        if (first := firsts.setdefault(rough.as_py(), label)) != label:
            return first, label
    return None


def _list(tally: Counter[str], most: int = 10) -> str:
    commonest = sorted(tally, key=lambda value: (-tally[value], value))
    more = f" and {len(tally) - most:,} more" if len(tally) > most else ""
    return ", ".join(repr(value[:60]) for value in commonest[:most]) + more

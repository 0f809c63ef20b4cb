"""Defines a source's interface: inputs are cut into pieces, and each is read into Arrow columns."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pydantic

from pipeline import schema, spellings
from pipeline.errors import InputError
from pipeline.prepared.manifest import Dialect

#: About how much of an input one piece holds, and so what a worker has in memory at once.
PIECE_BYTES = 8 << 20
#: The longest row of a text format, and the widest row of any format.
MAX_ROW_BYTES = 4 << 20
MAX_COLUMNS = 20_000
#: Where each row names its own columns, this many rows show which ones a file has.
HEAD_ROWS = 10_000

Kind = Literal["text", "number", "integer", "time", "texts", "numbers", "image", "image_shape"]


@dataclasses.dataclass(frozen=True)
class Column:
    """Describes a column that the job needs. One name may be asked for as several kinds.

    The kinds arrive as these Arrow types, with null for a missing value:
        text: string, in the one spelling of `pipeline.spellings.canonical`.
        number: float64, finite also as a float32.
        integer: int64.
        time: int64, in seconds since 1970 UTC.
        texts: a list of strings.
        numbers: a fixed-size list of float64, each finite also as a float32.
        image: a fixed-shape uint8 tensor of height, width and channels.
        image_shape: a list of an image's own height, width and channels, as int32.

    Attributes:
        name: As the config spells it.
        key: The config key that asks for it, for messages.
        separator: What parts the items of a list that is written as text.
        format: How a time is written.
        shape: Of a list of numbers or an image. None, here or within, is left to the data.
        root: Where an image's relative path starts, if not beside the table.
        verbatim: Whether text keeps its outer spaces. None leaves it to the data.
        is_recent: Whether train's times lie far enough from 1970 for a wrong unit to show.
        is_settled: Whether an earlier dataset has decided all this, so that nothing is guessed.
    """

    name: str
    kind: Kind
    key: str = dataclasses.field(default="", compare=False)
    separator: str | None = None
    format: str | None = None
    shape: tuple[int | None, ...] | None = None
    root: str | None = None
    verbatim: bool | None = False
    is_recent: bool = False
    is_settled: bool = dataclasses.field(default=False, compare=False)


@dataclasses.dataclass(frozen=True)
class OptionalColumn(Column):
    """Asks for text that the config does not name, in case a transform wants it.

    It never causes a row to be rejected. A list arrives as JSON, and any other cell that is not
    text as null.
    """


@dataclasses.dataclass(frozen=True)
class Input:
    """Names a file, or files that only make sense together.

    Attributes:
        rank: Its place among all inputs, which is part of each row's identity.
        split: The split that the config gives it to, if any.
    """

    rank: int
    split: str | None
    paths: tuple[str, ...]


class NoRows(InputError):
    """Signals that a file has no data rows."""


@dataclasses.dataclass(frozen=True)
class Rejected:
    """Describes an unreadable row. `line` counts from 1; in a binary file it counts rows."""

    line: int
    reason: str
    text: str


@dataclasses.dataclass(frozen=True)
class Rows:
    """Holds the data rows of one piece. Headers, titles and blank lines are not data rows.

    Attributes:
        columns: The values of the readable rows.
        numbers: Each readable row's place among the piece's data rows, from 0.
        rejected: The other data rows, in order.
        line: Gives the line of the data row at a place, as `Rejected` counts it.
    """

    columns: dict[Column, pa.Array]
    numbers: np.ndarray
    rejected: list[Rejected]
    line: Callable[[int], int]

    @property
    def count(self) -> int:
        return len(self.numbers) + len(self.rejected)


class Source(schema.Section):
    """Reads one format, as the `data.source` section. A subclass adds its format's own keys.

    Every method raises InputError for what is wrong with a file as a whole.

    Attributes:
        format: How the files are read.
    """

    format: str

    #: Whether numbers are written out, so that a file may spell 1 as 1.0.
    spells_numbers: ClassVar[bool] = False
    #: For rows to predict on: how train's files were written, as far as they agree.
    _trained: Dialect | None = pydantic.PrivateAttr(None)
    #: For a run that learnt its text as it was typed, a bare NA and all.
    _as_typed: bool = pydantic.PrivateAttr(False)

    @classmethod
    def reading(cls, keys: Mapping[str, Any], paths: Sequence[str]) -> Self:
        """Returns the source with these `keys`, but for new rows at `paths`."""
        return schema.validate(cls, {**keys, "files": paths}, "data.source")

    def serving(self, trained: Dialect | None, as_typed: bool) -> Self:
        """Returns the source for a trained model's new rows, or with None for a side table."""
        source = self.model_copy()
        source._trained, source._as_typed = trained, as_typed
        return source

    @property
    def markers(self) -> list[str]:
        """Returns the cells that stand for no value, beside the empty one."""
        missing = getattr(self, "missing", [])
        return missing if self._as_typed else spellings.of_markers(missing)

    @property
    def has_splits(self) -> bool:
        """Returns whether the config gives each input to a split. Looks at no file."""
        return False

    def inputs(self) -> list[Input]:
        """Finds the inputs, in the order of their ranks."""
        raise NotImplementedError

    def names(self, input: Input) -> list[str]:
        """Returns the columns that an input offers, as its start shows them."""
        raise NotImplementedError

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        """Looks at the start of an input, so that plain mistakes show before the job starts."""
        raise NotImplementedError

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[Any]:
        """Yields small, picklable descriptions of the input's pieces, in order.

        An input that cannot be read from the middle is copied, piece by piece, to files whose
        paths start with `scratch`.
        """
        raise NotImplementedError

    def cut_start(
        self, input: Input, columns: Sequence[Column], scratch: str, size: int
    ) -> Iterator[Any]:
        """Cuts lazily into pieces of about `size` bytes, for a caller that stops early."""
        return self.cut(input, columns, scratch)

    def declares_classes(self, input: Input, name: str) -> bool:
        """Returns whether the input says of a column that its values stand for classes."""
        return False

    def dialect_of(self, piece: Any) -> Dialect | None:
        """Returns how the piece's file is written, where the format leaves that open."""
        return None

    def read(self, piece: Any, columns: Sequence[Column]) -> Rows:
        raise NotImplementedError

    def files_of(self, piece: Any) -> list[str] | None:
        """Returns the file of each of the piece's data rows, where an input is a folder."""
        return None

"""Defines the `tfds` source: a dataset that TensorFlow Datasets has prepared, or can prepare."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import pydantic

from pipeline import schema, storage
from pipeline.errors import InputError, suggest
from pipeline.prepared.manifest import SPLITS
from pipeline.sources import kinds
from pipeline.sources.base import Column, Input, Rows, Source
from pipeline.sources.cells import RowBuilder
from pipeline.sources.tfds import builders, fields, shards

_KEY = "data.source"
#: For each of our splits, the names that it goes by in TFDS.
_USUAL_SPLITS = {
    "train": ("train",),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}


@dataclasses.dataclass(frozen=True)
class _Shard(Input):
    """Names the file `paths[0]` of `count` records, of which the split takes those at `rows`."""

    format: str
    count: int
    rows: range


@dataclasses.dataclass(frozen=True)
class _TfdsPiece:
    span: shards.RecordRange
    rows: range


class TfdsSource(Source):
    """Reads a dataset's features as columns, nested ones by dotted name.

    Attributes:
        name: `name/config:version` in TFDS's catalogue, or `file.py:Class/config`.
        directory: A prepared dataset, in place of `name`.
        data_dir: Where TFDS keeps what it downloads and prepares.
        manual_dir: Where the files are that you downloaded yourself.
        download: Whether a dataset of the catalogue may be fetched, if `data_dir` lacks it.
        splits: For each of our splits, a split of TFDS in its own syntax.
    """

    name: str | None = None
    directory: schema.Path | None = None
    data_dir: schema.Path | None = None
    manual_dir: schema.Path | None = None
    download: bool = False
    splits: dict[str, str] | None = None

    @pydantic.field_validator("name")
    @classmethod
    def _resolve_file(cls, name: str | None, info: pydantic.ValidationInfo) -> str | None:
        path, is_file, rest = (name or "").rpartition(".py:")
        if is_file:
            return f"{schema.resolve_path(f'{path}.py', info)}:{rest}"
        if name is not None and not re.fullmatch(r"\w+(/[^:]+)?(:[\d.*]+)?", name):
            # TFDS would look a name with a namespace up on the network.
            raise ValueError(
                "write name/config:version or file.py:Class. For any other dataset, run "
                "`tfds build` and give its folder as the directory"
            )
        return name

    @pydantic.model_validator(mode="after")
    def _check_keys(self) -> Self:
        if (self.name is None) == (self.directory is None):
            raise ValueError("give either the name of a builder, or a prepared directory")
        for key in ("data_dir", "manual_dir", "download"):
            if self.directory and getattr(self, key):
                raise schema.key_error(key, "this key goes with name, not with directory.")
        for split in self.splits or ():
            if split not in SPLITS:
                raise schema.key_error(
                    f"splits.{split}", f"unknown split. {suggest(split, SPLITS)}"
                )
        if self.splits is not None and "train" not in self.splits:
            raise schema.key_error("splits.train", "this key is required.")
        return self

    @classmethod
    def reading(cls, keys: Mapping[str, Any], paths: Sequence[str]) -> Self:
        """Returns the source for the test split of a prepared directory."""
        if len(paths) != 1:
            raise InputError("--input: for a tfds source, give one prepared dataset's folder.")
        splits = {"train": "train", "test": "test", **(keys.get("splits") or {})}
        unset = dict.fromkeys(("name", "data_dir", "manual_dir"))
        own = {**keys, **unset, "download": False, "directory": paths[0], "splits": splits}
        source = schema.validate(cls, own, _KEY)
        return source.model_copy(update={"splits": {"test": splits["test"]}})

    @property
    def has_splits(self) -> bool:
        return True

    def inputs(self) -> list[Input]:
        """Returns one input a shard. The first also has the files that describe the dataset."""
        builder = self._prepared()
        format = builder.info.file_format.value if builder.info.file_format else "tfrecord"
        if format not in shards.FORMATS:
            raise InputError(
                f"{builder.data_dir} has the file format {format}. Prepare it as one of "
                f"{', '.join(shards.FORMATS)}."
            )
        about = _descriptions(str(builder.data_dir))
        inputs: list[Input] = []
        by_path: dict[str, list[_Shard]] = {}
        for split, part in _parts(builder.info.splits, self.splits):
            path, rows = str(part.filename), range(part.skip, part.skip + part.take)
            paths = (path,) if inputs else (path, *about)
            shard = _Shard(len(inputs), split, paths, format, part.examples_in_shard, rows)
            for other in by_path.setdefault(path, []):
                if _common(other.rows, rows):
                    raise InputError(
                        f"{_KEY}.splits: {other.split} and {split} take the same examples. "
                        "Give slices that do not overlap, as in train[:90%] and train[90%:]."
                    )
            by_path[path].append(shard)
            inputs.append(shard)
        if not inputs:
            raise InputError(f"{_KEY}.splits: they hold no examples. Choose others.")
        return inputs

    def names(self, input: Input) -> list[str]:
        return list(_fields(input.paths[0]))

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        storage.size(input.paths[0])
        if input.rank:  # All shards have the same features.
            return
        known = _fields(input.paths[0])
        for column in columns:
            if column.name not in known:
                inner = [name for name in known if name.startswith(f"{column.name}.")]
                raise InputError(
                    f"{column.key}: the dataset has no column '{column.name}'. "
                    f"{suggest(column.name, inner or known)}"
                )
            known[column.name].cells([], column)

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[_TfdsPiece]:
        assert isinstance(input, _Shard)
        for span in shards.cut(input.paths[0], input.format, input.count):
            if rows := _common(span.rows, input.rows):
                yield _TfdsPiece(span, rows)

    def read(self, piece: _TfdsPiece, columns: Sequence[Column]) -> Rows:
        known = _fields(piece.span.path)
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
        from tensorflow_datasets.proto import tf_example_pb2

        skipped = piece.rows.start - piece.span.rows.start
        examples, rows = [], RowBuilder(len(piece.rows), kinds.Spelling())
        for row, record in enumerate(piece.span.records()[skipped : skipped + len(piece.rows)]):
            try:
                examples.append(tf_example_pb2.Example.FromString(record).features.feature)
            except DecodeError:
                examples.append({})
                rows.reject(row, "is not a tf.train.Example")
        for column in columns:
            rows.add(column, known[column.name].cells(examples, column))
        return rows.finish(lambda row: piece.rows[row] + 1, lambda row: "")

    def _prepared(self) -> Any:
        if self.name is None:
            return builders.from_directory(str(self.directory))
        builder = builders.from_name(self.name, self.data_dir)
        if not builder.is_prepared():
            if not (self.download or ".py:" in self.name):
                raise InputError(
                    f"{_KEY}.name: '{self.name}' is not prepared in {builder.data_dir}. Give "
                    f"{_KEY}.download: true to fetch it, or the {_KEY}.data_dir that has it."
                )
            builders.prepare(builder, self.manual_dir)
        return builders.from_directory(str(builder.data_dir))


def _parts(theirs: Any, chosen: dict[str, str] | None) -> Iterator[tuple[str, Any]]:
    """Yields each of our splits with each of TFDS's `FileInstruction`s for it."""
    has = f"The dataset has: {', '.join(map(str, theirs))}."
    if chosen is None:
        usual = ((ours, n) for ours, names in _USUAL_SPLITS.items() for n in reversed(names))
        chosen = {ours: name for ours, name in usual if name in theirs}
        if "train" not in chosen:
            raise InputError(f"{_KEY}.splits: say which split is train. {has}")
    for split in filter(chosen.__contains__, SPLITS):
        try:
            parts = theirs[chosen[split]].file_instructions
        except (KeyError, ValueError, AssertionError):
            raise InputError(
                f"{_KEY}.splits.{split}: '{chosen[split]}' is not a split, nor a slice of one as "
                f"in train[:90%]. {has}"
            ) from None
        yield from ((split, part) for part in parts)


def _descriptions(directory: str) -> list[str]:
    """Returns the files that give the shards their meaning, such as the classes' names."""
    return sorted(path for path in storage.walk(directory) if path.endswith((".json", ".txt")))


def _fields(shard: str) -> dict[str, fields.TfdsField]:
    return fields.of_directory(os.path.dirname(shard))


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))

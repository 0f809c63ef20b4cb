"""Narrows a dataset's `data` section to what a model's inputs need of new files."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pipeline import schema
from pipeline.config import differences, load_config
from pipeline.errors import InputError
from pipeline.job.rows import joins
from pipeline.job.rows.catalog import ColumnCatalog
from pipeline.new_rows import delimited
from pipeline.prepared.manifest import FeatureInfo, Manifest
from pipeline.sections.data_config import DataConfig
from pipeline.sections.join import Join
from pipeline.sources import SOURCES, files
from pipeline.sources.base import Column, Input, OptionalColumn
from pipeline.sources.csv import CsvSource
from pipeline.sources.formats import format_of
from pipeline.sources.kinds import times
from pipeline.sources.names import loose

#: What may differ from the dataset: how files are read, but not what a model makes of them.
_SECTIONS, _FEATURE_KEYS = ("source", "join", "transform"), ("format", "separator", "root")
_LENGTHS = ("max_length", "max_question_length")
HISTORY_SEPARATOR = "|"
#: A run that read one of these reads any of them.
_TABLES = ("csv", "xlsx", "jsonl", "parquet")


class NewRowsConfig(DataConfig):
    """Narrows `data` to the columns `wanted`, the `spare` that a transform gets, and `kept`."""

    wanted: dict[str, Any]
    spare: Sequence[Any] = ()
    kept: Sequence[Any] = ()
    manifest: Manifest

    def as_trained(self, column: Column) -> Column:
        if column.kind != "time" or column.is_settled:
            return column
        if spelling := (self.manifest.transform_times or {}).get(column.name):
            format, is_recent = column.format or spelling.format, spelling.is_recent
            return dataclasses.replace(column, format=format, is_recent=is_recent, is_settled=True)
        # Without a record, a feature of that name shows it. Else each cell must speak for itself.
        info = self.manifest.features.get(column.name)
        return _settled(column, info if info and info.type == "date" else FeatureInfo(type="date"))

    def columns(self) -> list[Column]:
        return list(dict.fromkeys([*self.wanted.values(), *map(self.as_trained, self.spare)]))


def by_spelling(
    manifest: Manifest, paths: Sequence[str], overrides: Sequence[str]
) -> Iterator[list[str]]:
    """Yields the files in runs that can be read with the same keys."""
    if manifest.config["source"]["format"] not in _TABLES or not paths:
        yield list(paths)
        return

    matches = [path for each in paths for path in files.find(files.absolute(each), "--input")]
    keys, run = None, list[str]()
    for path in matches:
        own = keys
        if len(matches) > 1:
            with contextlib.suppress(InputError):  # An empty part, or a fault that shows again.
                own = _fitted(manifest, [path], overrides)[0].source.model_dump(exclude={"files"})
        if keys and own != keys:
            yield run
            run = []
        keys = own
        run.append(path)
    yield run


def _fitted(
    manifest: Manifest, paths: Sequence[str], overrides: Sequence[str]
) -> tuple[DataConfig, list[Input]]:
    config, given = _with_files(manifest, paths, overrides)
    config = _serving(config, manifest, given)
    inputs = config.source.inputs()
    if isinstance(config.source, CsvSource):
        own = {key.removeprefix("data.source.") for key in given}
        source = delimited.for_new_rows(config, manifest.label, inputs[0], own)
        config = config.model_copy(update={"source": source})
    return config, inputs


def narrow(
    manifest: Manifest, paths: Sequence[str], overrides: Sequence[str], keep: Sequence[str]
) -> tuple[NewRowsConfig, list[Input]]:
    config, inputs = _fitted(manifest, paths, overrides)
    wanted = {n: _settled(c, manifest.features[n]) for n, c in config.feature_columns().items()}
    for name in config.history or ():
        wanted[name] = Column(name, "texts", f"data.history.{name}", separator=HISTORY_SEPARATOR)
    keys: dict[str, Any] = {**dict(config), "exclude_clients": None, "wanted": wanted}
    keys["kept"] = [OptionalColumn(name, "text", "--keep") for name in keep]
    if config.transform:
        keys["spare"] = _spare(config, ColumnCatalog(config, inputs))
    if config.join and not (config.transform and config.transform.columns is None):
        taken = config.transform.columns or () if config.transform else ()
        used = [*wanted.values(), *(Column(name, "text") for name in taken)]
        keys["join"] = _needed_joins(config, ColumnCatalog(config, inputs), used)
    return NewRowsConfig.model_construct(**keys, manifest=manifest), inputs


def _with_files(
    manifest: Manifest, paths: Sequence[str], overrides: Sequence[str]
) -> tuple[DataConfig, set[str]]:
    """Returns the config for the new files, and the keys that the user has set."""
    before = {"data": manifest.config}
    after = load_config(before, overrides).values
    for key in differences(before, after):
        _, section, *rest = [*key.split("."), ""]
        is_spelling = section == "features" and len(rest) > 2 and rest[-2] in _FEATURE_KEYS
        is_spelling |= section in ("split", "history") and rest[-2:] == ["format", ""]
        if section == "features" and len(rest) > 2 and rest[-2] in _LENGTHS:
            continue  # It accepts a cut, and `TruncationCheck` checks its value.
        if key.startswith("data.source.files"):
            raise InputError(f"--set {key}: name the files with --input.")
        if not (key.startswith("data.") and (section in _SECTIONS or is_spelling)):
            raise InputError(
                f"--set {key}: the run has settled this. Only data.source, data.join, "
                "data.transform and a feature's format, separator and root can change, and its "
                "max_length can be named to accept a cut."
            )
    old, keys = manifest.config["source"], after["data"]["source"]
    if not isinstance(keys, dict) or "format" not in keys:
        raise InputError("--set data.source: set one key at a time, as in data.source.format=csv.")
    given = {override.partition("=")[0].strip() for override in overrides}
    if keys["format"] in _TABLES and "data.source.format" not in given and paths:
        detected = format_of(
            files.find(files.absolute(paths[0]), "--input")[0], keys.get("encoding")
        )
        keys = {**keys, "format": detected if detected in _TABLES else "csv"}
    kind = SOURCES.find(str(keys["format"]), "data.source.format")
    # Another format takes over the keys that it knows, such as `missing`.
    keys = {k: v for k, v in keys.items() if k in kind.model_fields or (k, v) not in old.items()}
    data = {**after["data"], "source": kind.reading(keys, paths)}
    return schema.validate(DataConfig, data, "data"), given


def _serving(config: DataConfig, manifest: Manifest, given: Collection[str]) -> DataConfig:
    """Drops rows that lack a match in a side table, unless the model has seen such rows."""
    as_typed, joins = manifest.text_form is None, {}
    for name, join in (config.join or {}).items():
        keys: dict[str, Any] = {"source": join.source.serving(None, as_typed)}
        has_seen = manifest.counters.get(f"join/{name}/unmatched")
        if join.unmatched == "keep" and not (has_seen or f"data.join.{name}.unmatched" in given):
            keys["unmatched"] = "drop"
        if as_typed or (join.exact is None and keys.get("unmatched", join.unmatched) == "drop"):
            keys["exact"] = True  # A key in another spelling then costs its own row, and no more.
        joins[name] = join.model_copy(update=keys)
    source = config.source.serving(delimited.trained_dialect(manifest), as_typed)
    return config.model_copy(update={"source": source, "join": joins or None})


def _settled(column: Column, info: FeatureInfo) -> Column:
    """Reads `column` as train's was: a few new rows cannot say if 01/02 is in January."""
    is_dated = column.kind == "time" and info.statistics is not None
    return dataclasses.replace(
        column,
        format=column.format or info.format,
        separator=column.separator or info.separator,
        shape=(len(info.means),) if info.means else info.shape,
        is_recent=is_dated and times.is_recent(info.scaling.mean, info.scaling.std),
        verbatim=bool(info.verbatim),
        is_settled=True,
    )


def _spare(config: DataConfig, catalog: ColumnCatalog) -> list[Column]:
    """Returns the label and the like, in the kinds in which a transform expects them."""
    assert config.transform is not None
    features, given = config.feature_columns().values(), config.transform.columns
    # Those with a kind of their own need no such help.
    untyped = {loose(name) for name, kind in (given or {}).items() if not kind}
    return [
        column
        for column in config.columns()
        if column not in features
        and (given is None or loose(column.name) in untyped)
        and catalog.find(column)
    ]


def _needed_joins(
    config: DataConfig, catalog: ColumnCatalog, used: list[Column]
) -> dict[str, Join]:
    """Returns the joins that `used` needs. One that only holds labels would drop new rows."""
    needed: dict[str, Join] = {}
    later: list[str] = []
    owners = {entry.join for entry in map(catalog.find, used) if entry}
    for name, join in reversed((config.join or {}).items()):
        later.append(name)
        if name in owners:
            needed = {name: join, **needed}
            entries = (catalog.find(column, later) for column in joins.key_columns(name, join))
            owners |= {entry.join for entry in entries if entry}
    return needed

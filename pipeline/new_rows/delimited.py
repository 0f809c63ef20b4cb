"""Reads new delimited text as its header shows, and otherwise as train's files were written."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

from pipeline.errors import InputError
from pipeline.prepared.manifest import Dialect, LabelInfo, Manifest
from pipeline.sections.data_config import DataConfig
from pipeline.sources import encoding
from pipeline.sources.base import Column, Input
from pipeline.sources.csv import CsvSource, header
from pipeline.sources.csv.dialect import NUMBER
from pipeline.sources.names import loose
from pipeline.storage import open_decompressed


def trained_dialect(manifest: Manifest) -> Dialect:
    """Returns the dialect that the dataset's config gave, or that all its files agreed on."""
    agreed = dict(manifest.dialect)
    for key in ("delimiter", "decimal"):
        agreed[key] = agreed[key] or manifest.config["source"].get(key)
    if any("NA" in (info.vocabulary or ()) for info in manifest.features.values()):
        # It is that value, unless R wrote train and quotes the new header too.
        agreed["bare_na"] = None if agreed["bare_na"] else False
    return Dialect(**agreed)


def for_new_rows(
    config: DataConfig, label: LabelInfo | None, first: Input, given: Collection[str]
) -> CsvSource:
    """Returns the config's source, fitted to the `first` new file but for the `given` keys."""
    assert isinstance(config.source, CsvSource)
    source: CsvSource = config.source

    def having(**keys: Any) -> CsvSource:
        return source.model_copy(update={k: v for k, v in keys.items() if k not in given})

    with open_decompressed(first.paths[0]) as file:
        if source.encoding and encoding.detect(file.read(1 << 20)) == "utf-8":
            source = having(encoding=None)
    trained, source = source._trained, having(decimal=None)
    assert trained is not None
    names, needed = source.columns or [], _needed(config)
    if source.sheet:
        with contextlib.suppress(InputError):  # A workbook's only sheet may have any name.
            having(sheet=None, columns=None).check(first, [])
            source = having(sheet=None)
    shown = having(columns=None, delimiter=None, skip_lines=0)
    with contextlib.suppress(InputError):
        own = shown.layout(first, needed).names
        if not shown.columns and (needed or not names or set(own).intersection(names)):
            return shown
    if not names:
        return source
    if trained.header and "columns" not in given:
        renamed = dict(zip(map(loose, trained.header), names, strict=True))
        wanted = [
            Column(old, "text") for old in trained.header if _is_in(renamed[loose(old)], needed)
        ]
        with contextlib.suppress(InputError):
            layout = shown.layout(first, wanted)
            own = tuple(renamed.get(loose(name), name) for name in layout.names)
            if set(own).intersection(names):
                keys = {"delimiter": layout.dialect.delimiter, "skip_lines": layout.line - 1}
                return having(columns=list(own), **keys)

    source = having(delimiter=trained.delimiter)
    if source.skip_lines and not _has_heading(having(columns=None, skip_lines=0), first):
        source = having(skip_lines=0)
    try:
        source.check(first, [])
    except InputError:
        if label and "columns" not in given and (fewer := _lacking(source, label, first, needed)):
            return fewer
        raise
    return source


def _needed(config: DataConfig) -> list[Column]:
    """Returns the columns that new rows are sure to need."""
    names = [name for join in (config.join or {}).values() for name in join.column]
    names += [*config.features, *((config.transform and config.transform.columns) or ())]
    offered = getattr(config.source, "columns", None)
    if offered:
        names = [name for name in names if loose(name) in map(loose, offered)]
    elif config.join or config.transform:
        names = []
    return [Column(name, "text") for name in names]


def _is_in(name: str, columns: Sequence[Column]) -> bool:
    return any(loose(name) == loose(column.name) for column in columns)


def _has_heading(source: CsvSource, first: Input) -> bool:
    """Returns whether `skip_lines` has something to skip, other than rows."""
    layout = source.layout(first, [])
    return bool(layout.titles) or header.has_header(layout)


def _lacking(
    source: CsvSource, label: LabelInfo, first: Input, needed: Sequence[Column]
) -> CsvSource | None:
    """Returns the source for a file that lacks one of `columns`, if that must be the label."""
    names = list(map(loose, source.columns or ()))
    if loose(label.column) not in names:
        return None
    place = names.index(loose(label.column))
    rest = [name for at, name in enumerate(source.columns or ()) if at != place]
    fewer = source.model_copy(update={"columns": rest})
    try:
        rows = [row for row in fewer.layout(first, []).first if len(row) >= len(rest)]
    except InputError:
        return None
    used = {loose(column.name) for column in needed}
    spellings = {*(label.vocabulary or ())}
    for other, name in enumerate(names):
        between = names[min(place, other) : max(place, other)]
        if name in used or used.isdisjoint(between):
            continue  # Without that one, the features would stand where they do.
        cells = [row[place - (other < place)] for row in rows]
        fitting = (cell in spellings if spellings else NUMBER.fullmatch(cell) for cell in cells)
        if 2 * sum(map(bool, fitting)) >= len(cells):
            raise InputError(
                f"{first.paths[0]} has one column fewer than data.source.columns, and may lack "
                f"'{label.column}' or '{(source.columns or [])[other]}'. Give it a header, or name "
                "its columns with --set data.source.columns=[...]."
            )
    return fewer

"""Finds which table a column's name refers to: the source, or one of the side tables."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence

from pipeline.errors import InputError, suggest
from pipeline.job.rows.joins import naming_join_in_errors
from pipeline.sections.data_config import DataConfig
from pipeline.sources import image_parts
from pipeline.sources.base import Column, Input, Source
from pipeline.sources.names import loose


@dataclasses.dataclass(frozen=True)
class CatalogColumn:
    """Holds a column as the config names it, its `join` if it has one, and its name there."""

    name: str
    join: str | None
    own_name: str


class ColumnCatalog:
    """Lists the columns on offer, as the first file of each table shows them."""

    def __init__(self, config: DataConfig, inputs: Sequence[Input]) -> None:
        self._tables: dict[str | None, tuple[Source, Input, str]]
        self._tables = {None: (config.source, inputs[0], "")}
        self.entries = [CatalogColumn(name, None, name) for name in config.source.names(inputs[0])]
        for name, join in (config.join or {}).items():
            with naming_join_in_errors(name):
                first = join.source.inputs()[0]
                names = join.source.names(first)
            self._tables[name] = (join.source, first, join.prefix)
            key = set(map(loose, join.side_key))
            self.entries += [
                CatalogColumn(join.prefix + n, name, n) for n in names if loose(n) not in key
            ]
        self._alike: dict[str, list[CatalogColumn]] = {}
        for entry in self.entries:
            self._alike.setdefault(loose(entry.name), []).append(entry)

    def find(self, column: Column, without: Collection[str] = ()) -> CatalogColumn | None:
        """Returns the column's entry, leaving out the joins `without`. An exact match wins."""
        near = [e for e in self._alike.get(loose(column.name), []) if e.join not in without]
        matches = [entry for entry in near if entry.name == column.name] or near
        tables = list(dict.fromkeys(entry.join for entry in matches))
        if len(tables) > 1:
            first, second = (f"data.join.{name}" if name else "data.source" for name in tables[:2])
            raise InputError(
                f"{column.key}: both {first} and {second} have a column '{column.name}'. Set "
                f"{second}.prefix, as in '{tables[1]}_', to tell them apart."
            )
        return matches[0] if matches else self._try_tables(column, without)

    def _try_tables(self, column: Column, without: Collection[str]) -> CatalogColumn | None:
        """Asks each source, as it can read more than it lists, such as a whole nested value."""
        for join, (source, input, prefix) in self._tables.items():
            if join not in without and column.name.startswith(prefix):
                own = dataclasses.replace(column, name=column.name.removeprefix(prefix))
                with contextlib.suppress(InputError):
                    source.check(input, image_parts.undecoded([own]))
                    return CatalogColumn(column.name, join, own.name)
        return None

    def lacks(self, column: Column) -> InputError:
        nearest = suggest(column.name, [entry.name[:80] for entry in self.entries])
        return InputError(
            f"{column.key}: neither data.source nor a table joined to it has a column "
            f"'{column.name}'. {nearest}"
        )

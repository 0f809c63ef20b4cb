"""Defines `data.client` where the data has clients of its own, and `data.exclude_clients`."""

from typing import Literal, Self

import pydantic

from pipeline import schema
from pipeline.sources.base import Column
from pipeline.sources.encoding import Encoding


class OwnClients(schema.Section):
    """Configures clients that the data names.

    The limits count a client's examples in all splits together.

    Attributes:
        min_examples: A client with fewer is left out.
        max_examples: Of a client with more, this many are drawn.
    """

    min_examples: schema.Count | None = None
    max_examples: schema.Count | None = None

    @pydantic.model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.min_examples and self.max_examples and self.min_examples > self.max_examples:
            raise schema.key_error("min_examples", "it is above max_examples. Lower it.")
        return self

    @property
    def is_limited(self) -> bool:
        return bool(self.min_examples or self.max_examples)


class ClientByColumn(OwnClients):
    """Takes each row's client from a column.

    Attributes:
        column: The column that says whose a row is.
    """

    column: schema.Text

    @property
    def source_column(self) -> Column:
        return Column(self.column, "text", "data.client.column")


class ClientByFile(OwnClients):
    """Takes each row's client from its file.

    Attributes:
        file: Makes a client of each file.
    """

    file: Literal[True]


class ExcludeClients(schema.Section):
    """Names a file of client ids.

    Attributes:
        file: Its path.
        column: Where the ids are, if the file is a table that calls them otherwise than the data.
        encoding: Any Python codec. Detected if absent.
        exact: Whether `A`, `01` and `1.0` are other clients than a listed `a` or `1`. If absent,
            the job stops where it meets one.
    """

    short_key = "file"

    file: schema.Path
    column: schema.Text | None = None
    encoding: Encoding | None = None
    exact: bool | None = None

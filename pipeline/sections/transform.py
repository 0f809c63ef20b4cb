"""Defines `data.transform`, which names a user's function on batches of rows."""

from typing import Any, Literal

import pydantic

from pipeline import schema
from pipeline.plugins.registry import Choice

_Kind = Literal["text", "number", "integer", "time", "texts", "numbers"]
_Columns = schema.OneOrMore[schema.Text] | dict[str, _Kind | None] | None


class Transform(Choice):
    """Names a user's `file.py:function`, beside its options.

    Attributes:
        name: The function, as `file.py:function`.
        columns: Those that the function gets, if not all. A column with a kind is read as that kind
            alone, so that the function can mend what a feature could not read.
    """

    columns: dict[schema.Text, _Kind | None] | None = None

    @pydantic.field_validator("name")
    @classmethod
    def _check_is_file(cls, name: str) -> str:
        path, _, function = name.rpartition(":")
        if not path or not function.isidentifier():
            raise ValueError("expected a file and a function in it, as in clean.py:clean")
        return name

    @pydantic.field_validator("columns", mode="before", json_schema_input_type=_Columns)
    @classmethod
    def _accept_names(cls, columns: Any) -> Any:
        columns = schema.as_list(columns) if isinstance(columns, str) else columns
        is_list = isinstance(columns, list) and not any(isinstance(c, dict | list) for c in columns)
        return dict.fromkeys(columns) if is_list else columns

    @property
    def path(self) -> str:
        return self.name.rpartition(":")[0]

"""Defines what all config sections share: strictness, short forms, paths and messages."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import pydantic
from pydantic_core import ErrorDetails

from pipeline.config_yaml import Unbracketed
from pipeline.errors import InputError, suggest

Backend = Literal["tensorflow", "jax"]


class Section(pydantic.BaseModel):
    """Validates a frozen mapping of the config, in which an unknown key is an error."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    #: The key that a bare word stands for: `adam` for `{name: adam}`.
    short_key: ClassVar[str | None] = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_and_check_keys(cls, value: Any) -> Any:
        if cls.short_key and isinstance(value, str):
            return {cls.short_key: value}
        if isinstance(value, Mapping) and cls.model_config["extra"] == "forbid":
            # pydantic refuses these too, but its error does not say which keys there are.
            for key in (key for key in value if key not in cls.model_fields):
                remedy = suggest(str(key), cls.model_fields)
                if value[key] is None:  # As in {missing: -9, -99}.
                    remedy += " If it is an item of a list, put brackets around the list."
                raise key_error(str(key), f"unknown key. {remedy}")
        return value


def key_error(key: str, message: str) -> pydantic.ValidationError:
    """Returns the error that a validator raises to blame one key of its mapping."""
    return pydantic.ValidationError.from_exception_data(
        "config", [{"type": "value_error", "loc": (key,), "input": None, "ctx": {"error": message}}]
    )


def resolve_path(path: str, info: pydantic.ValidationInfo) -> str:
    """Makes a local path absolute, starting at the config file. A URL stays as it is."""
    if not path:
        raise ValueError("the path is empty")
    if "://" in path:
        return path
    folder = (info.context or {}).get("folder", "")
    if "://" in folder and not os.path.isabs(path):
        return f"{folder}/{path}"
    absolute = os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
    if min(path) < " " and not os.path.exists(absolute):  # Within double quotes, \t is a tab.
        raise ValueError(f"{path!r} does not exist. Put a path with backslashes in single quotes")
    return absolute


def _as_typed(value: Any) -> Any:
    if value is None:
        raise ValueError("expected text, got nothing. For the word null or a ~, put it in quotes")
    return getattr(value, "spelling", str(value)) if isinstance(value, int | float) else value


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {str(value).lower()}")
    return value


def as_list(value: Any) -> Any:
    if isinstance(value, Unbracketed):
        raise ValueError(value.advice)
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        is_open = isinstance(item, Unbracketed) or "|" in str(item)
        if is_open and re.fullmatch(r"-[\d.]+(\s*[ ;|]\s*-[\d.]+)+", str(item)):
            numbers = ", ".join(re.findall(r"-[\d.]+", item))
            raise ValueError(f"for several values, write [{numbers}]")
    return items


def _expand_switch(value: Any) -> Any:
    if isinstance(value, str):  # pydantic takes these words for any other boolean.
        value = {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
    return ({} if value else None) if isinstance(value, bool) else value


Path = Annotated[str, pydantic.AfterValidator(resolve_path)]
#: A column name or cell value. YAML would make a number of `1.50`; here it stays as typed.
Text = Annotated[str, pydantic.BeforeValidator(_as_typed, str | float | bool)]
# pydantic alone reads true as 1, and its strict mode refuses 1e3 and 010.
Whole = Annotated[int, pydantic.BeforeValidator(_refuse_bool), pydantic.Field(ge=0, lt=2**63)]
Count = Annotated[Whole, pydantic.Field(ge=1)]
Number = Annotated[float, pydantic.BeforeValidator(_refuse_bool)]
Positive = Annotated[Number, pydantic.Field(gt=0)]
NonNegative = Annotated[Number, pydantic.Field(ge=0)]
Share = Annotated[Number, pydantic.Field(ge=0, le=1)]
ShareBelowOne = Annotated[Number, pydantic.Field(ge=0, lt=1)]

T = TypeVar("T")
#: A list, or its only item.
OneOrMore = Annotated[list[T], pydantic.BeforeValidator(as_list)]
#: A section, `true` for its defaults, or `false` for none.
Switch = Annotated[T | None, pydantic.BeforeValidator(_expand_switch)]

S = TypeVar("S", bound=pydantic.BaseModel)


def validate(schema: type[S], value: Any, key: str, *, origin: str = "", folder: str = "") -> S:
    """Checks `value`, found under `key` of the file `origin`; reports its first fault."""
    try:
        return schema.model_validate(value, context={"folder": folder})
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(str(part) for part in (key, *fault["loc"]) if part != "")
        prefix = f"{origin}: " if origin else ""
        raise InputError(f"{prefix}{place}: {_describe(fault)}") from None


def _describe(fault: ErrorDetails) -> str:
    kind, given = fault["type"], fault["input"]
    if kind == "missing":
        return "this key is required."
    if kind == "value_error":
        message = fault["msg"].removeprefix("Value error, ")
        return message if message.endswith((".", "?")) else f"{message}."
    if kind in ("list_type", "tuple_type") and isinstance(given, Unbracketed):
        return f"{given.advice.partition('. For one')[0]}."
    shown = "nothing" if given is None else repr(given)[:80]
    if kind in ("model_type", "dict_type", "model_attributes_type"):
        return f"expected a mapping of keys to values, got {shown}."
    return f"{fault['msg'].replace('Input should be', 'expected')}, got {shown}."

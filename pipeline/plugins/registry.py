"""Finds the code that a config names, and checks the options given to it.

A plug-in is a function or class. Its keyword-only parameters are its config keys, and their
annotations are their schema, so a plug-in is one file whether it is ours or a user's.
"""

import dataclasses
import importlib
import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from pipeline import schema
from pipeline.errors import InputError, suggest
from pipeline.plugins.user_code import UserCode, execute


class Choice(schema.Section):
    """Holds a plug-in's `name`, or `file.py:name`, beside its options.

    Attributes:
        name: Which one to use.
    """

    model_config = pydantic.ConfigDict(extra="allow")
    short_key = "name"

    name: str

    @pydantic.field_validator("name")
    @classmethod
    def _resolve_file(cls, name: str, info: pydantic.ValidationInfo) -> str:
        path, _, attribute = name.rpartition(":")
        return f"{schema.resolve_path(path, info)}:{attribute}" if path else name


@dataclasses.dataclass(frozen=True)
class Plugin:
    """Holds a plug-in with its checked options. Calling it passes them on."""

    name: str
    target: Callable[..., Any]
    options: schema.Section

    def __call__(self, *args: Any) -> Any:
        return self.target(*args, **dict(self.options))

    def as_config(self) -> dict[str, Any]:
        """Returns the choice with its defaults spelt out, so that equal choices are equal."""
        return {"name": self.name, **self.options.model_dump(mode="json", fallback=repr)}


@dataclasses.dataclass(frozen=True)
class Registry:
    """Maps names to plug-ins of one kind, as `module:attribute`. Only the chosen is imported."""

    kind: str
    entries: Mapping[str, str]
    user_files: bool = False

    def find(self, name: str, key: str) -> Any:
        if name in self.entries:
            module, attribute = self.entries[name].split(":")
            return getattr(importlib.import_module(module), attribute)
        if self.user_files and ":" in name:
            return load_user_code(name, key)
        own = " For your own, write file.py:name." if self.user_files else ""
        raise InputError(f"{key}: unknown {self.kind} '{name}'. {suggest(name, self.entries)}{own}")

    def bind(self, choice: Choice, key: str) -> Plugin:
        """Returns the plug-in that `choice`, found under `key`, stands for."""
        target = self.find(choice.name, f"{key}.name")
        return with_options(choice.name, target, choice.model_extra or {}, key)


def with_options(
    name: str, target: Callable[..., Any], options: Mapping[str, Any], key: str
) -> Plugin:
    """Checks the `options`, found under `key`, against the parameters of `target`."""
    return Plugin(name, target, schema.validate(options_schema(target), options, key))


def options_schema(target: Callable[..., Any]) -> type[schema.Section]:
    fields: dict[str, Any] = {}
    extra = "forbid"
    for name, parameter in _parameters(target).items():
        has_default = parameter.default is not parameter.empty
        if parameter.kind is parameter.VAR_KEYWORD:
            extra = "allow"
        elif parameter.kind is parameter.KEYWORD_ONLY or has_default:
            kind = Any if parameter.annotation is parameter.empty else parameter.annotation
            fields[name] = (kind, parameter.default if has_default else ...)
    settings = {"extra": extra, "arbitrary_types_allowed": True}
    return pydantic.create_model(
        "Options", __base__=schema.Section, __cls_kwargs__=settings, **fields
    )


def _parameters(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Returns the parameters of `target`, with their annotations evaluated.

    One that only a type checker can resolve allows any value.
    """
    try:
        return inspect.signature(target, eval_str=True).parameters
    except NameError:
        names = vars(inspect.getmodule(target))
    parameters = dict(inspect.signature(target).parameters)
    for name, parameter in parameters.items():
        if isinstance(parameter.annotation, str):
            try:
                kind = eval(parameter.annotation, names)
            except NameError:
                kind = Any
            parameters[name] = parameter.replace(annotation=kind)
    return parameters


def load_user_code(reference: str, key: str, code: UserCode | None = None) -> Callable[..., Any]:
    """Loads the function or class `file.py:name`. With its `code`, it needs no file."""
    path, _, name = reference.rpartition(":")
    code = code or UserCode.read(path, key)
    try:
        module = execute(code)
    except Exception as error:
        raise user_code_error(error, path, key) from error
    callables = {defined: value for defined, value in vars(module).items() if callable(value)}
    if name not in callables:
        public = [defined for defined in callables if not defined.startswith("_")]
        raise InputError(f"{key}: {path} defines no function '{name}'. {suggest(name, public)}")
    return callables[name]


def user_code_error(error: BaseException, path: str, key: str) -> InputError:
    """Restates an exception from a user's file with the line of that file that led to it."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
    place = f"{path}, line {line}" if line else path
    return InputError(f"{key}: {place}: {type(error).__name__}: {error}")

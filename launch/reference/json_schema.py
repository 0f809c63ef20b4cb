"""Describes the config as a JSON Schema of draft 7, which editors know best.

It says what each key takes by itself. Rules between keys are left to the commands.
"""

import types
import typing
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import annotated_types
import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from launch.reference.sections import Key, Root, Shape, shape_of
from pipeline import schema

Json = dict[str, Any]

USER_FILE = {"type": "string", "pattern": "^.+:[^:]+$"}
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_BOUNDS = {
    annotated_types.Ge: ("ge", "minimum"),
    annotated_types.Gt: ("gt", "exclusiveMinimum"),
    annotated_types.Le: ("le", "maximum"),
    annotated_types.Lt: ("lt", "exclusiveMaximum"),
    annotated_types.MinLen: ("min_length", "minItems"),
    annotated_types.MaxLen: ("max_length", "maxItems"),
}


def document() -> Json:
    converter = Converter()
    root = converter.mapping(shape_of(Root))
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "fedbeam config"}
    return head | root | {"definitions": converter.definitions}


class Converter:
    """Turns annotations into schemas, and gathers the `shapes` that those refer to."""

    def __init__(self) -> None:
        self.shapes: dict[str, Shape] = {}
        self.definitions: dict[str, Json] = {}

    def convert(self, annotation: Any) -> Json:
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is Annotated:
            return self._annotated(parts[0], parts[1:])
        if origin in (typing.Union, types.UnionType):
            return _any_of(map(self.convert, parts))
        if origin is Literal:
            return {"enum": list(parts)}
        if origin is tuple and parts[-1] is not Ellipsis:
            size = {"minItems": len(parts), "maxItems": len(parts)}
            return {"type": "array", "items": self.convert(parts[0]), **size}
        if origin in (list, tuple):
            return {"type": "array", "items": self.convert(parts[0])}
        if origin is dict:
            names = self.convert(parts[0])
            values = {"type": "object", "additionalProperties": self.convert(parts[1])}
            return values | ({"propertyNames": names} if "enum" in names else {})
        if annotation in _SCALARS:
            return {"type": _SCALARS[annotation]}
        return self._reference(shape_of(annotation))

    def mapping(self, shape: Shape) -> Json:
        """Returns the schema of a section's long form.

        What all variants share is said once, outside their conditions.
        """
        variants = list(shape.variants.values())
        shared = [key for key in (variants or [[]])[0] if all(key in own for own in variants)]
        form: Json = {"type": "object"} | self._properties([*shape.keys, *shared])
        if shape.chooser is None:
            return form | {"additionalProperties": shape.user_files}
        chooser = next(key for key in shape.keys if key.name == shape.chooser)
        names = _any_of([{"enum": list(shape.variants)}] + [USER_FILE] * shape.user_files)
        form["properties"][chooser.name] = _described(names, chooser)
        # One that is neither required nor has a default takes the keys of the first variant.
        default = None if chooser.required else chooser.default or next(iter(shape.variants))
        form["allOf"] = [
            {
                "if": {
                    "properties": {chooser.name: {"const": name}},
                    "required": [] if name == default else [chooser.name],
                },
                "then": self._properties([key for key in own if key not in shared])
                | {"propertyNames": {"enum": [key.name for key in (*shape.keys, *own)]}},
            }
            for name, own in shape.variants.items()
        ]
        return form

    def _properties(self, keys: list[Key]) -> Json:
        form = {
            "properties": {key.name: _described(self.convert(key.takes), key) for key in keys},
            "required": [key.name for key in keys if key.required],
        }
        return {word: value for word, value in form.items() if value}

    def _reference(self, shape: Shape) -> Json:
        if shape.name not in self.shapes:
            self.shapes[shape.name] = shape
            forms = [long := self.mapping(shape)]
            if shape.short_key:
                forms.insert(0, long["properties"][shape.short_key])
            self.definitions[shape.name] = {"anyOf": forms} if shape.short_key else long
        elif self.shapes[shape.name] is not shape:
            raise TypeError(f"two sections of the config are called {shape.name}")
        return {"$ref": f"#/definitions/{shape.name}"}

    def _annotated(self, base: Any, notes: Iterable[Any]) -> Json:
        notes = [n for x in notes for n in (x.metadata if isinstance(x, FieldInfo) else [x])]
        for note in notes:
            if isinstance(note, pydantic.BeforeValidator):
                spelt = note.json_schema_input_type
                base = base if spelt is PydanticUndefined else spelt
        converted = _any_of(_bounded(form, notes) for form in forms_of(self.convert(base)))
        if typing.get_args(schema.OneOrMore)[1] in notes:
            return _any_of([converted["items"], converted])
        if typing.get_args(schema.Switch)[1] in notes:
            return _any_of([{"type": "boolean"}, converted])
        return converted


def forms_of(form: Json) -> list[Json]:
    return form.get("anyOf", [form])


def _any_of(choices: Iterable[Json]) -> Json:
    forms = [form for choice in choices for form in forms_of(choice)]
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def _bounded(form: Json, notes: list[Any]) -> Json:
    form = dict(form)
    for note in notes:
        attribute, word = _BOUNDS.get(type(note), ("", ""))
        kinds = ("array",) if word.endswith("Items") else ("integer", "number")
        # JavaScript's numbers cannot hold the greatest int64, and no one types it.
        if word and form.get("type") in kinds and (bound := getattr(note, attribute)) < 2**53:
            form[word] = bound
    return form


def _described(form: Json, key: Key) -> Json:
    """Adds a key's meaning and default to `form`. Draft 7 ignores them beside a `$ref`."""
    form = {"allOf": [form]} if "$ref" in form else form
    default = {} if key.default is None else {"default": key.default}
    return {"description": key.meaning} | form | default

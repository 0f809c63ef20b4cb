"""Writes the config reference: a table for each kind of mapping."""

import json
import re
from collections.abc import Iterator

import yaml

from launch.reference.json_schema import Converter, Json, forms_of
from launch.reference.sections import Key, Root, Shape, shape_of

_HEAD = """\
# Config reference

Every key, as `fedbeam schema --format markdown` prints it. [The config](config.md) explains the
file's syntax, and how to [get these keys in an editor](config.md#in-an-editor).
"""
_WORDS = {"string": "text", "integer": "whole number", "number": "number", "boolean": "boolean"}
_SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def page() -> str:
    converter = Converter()
    converter.mapping(root := shape_of(Root))
    places = {name: set[str]() for name in converter.shapes}
    _find_places(converter, root, "", places)
    # Shapes with the same keys, as the optimizers have, get one table.
    titles: dict[str, str] = {}
    for name, shape in converter.shapes.items():
        twin = next(each for each in converter.shapes.values() if _is_like(each, shape))
        titles[name] = _title(twin.name)
    parts = [_HEAD, _table(converter, root, titles)]
    for title in dict.fromkeys(titles.values()):
        names = [name for name in titles if titles[name] == title]
        shape = converter.shapes[names[0]]
        where = sorted({place for name in names for place in places[name]})
        notes = [f"Under {', '.join(f'`{place}`' for place in where)}."]
        if shape.short_key:
            notes.append(f"A bare value stands for `{shape.short_key}`.")
        if shape.user_files:
            notes.append("Your own code takes its keyword parameters as further keys.")
        parts += [f"## {title}\n", "\n".join(notes) + "\n", _table(converter, shape, titles)]
    return "\n".join(parts)


def _is_like(one: Shape, other: Shape) -> bool:
    return one is other or bool(one.variants and one.variants == other.variants)


def _title(name: str) -> str:
    name = re.sub("(Config|Choice)$|^Central(?=Optimizer)", "", name)
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).capitalize().replace("Kfac", "K-FAC")


def _find_places(
    converter: Converter, shape: Shape, parent: str, places: dict[str, set[str]]
) -> None:
    """Adds the dotted keys under which each shape may stand."""
    for key, _ in _rows(shape):
        form = json.dumps(converter.convert(key.takes))
        place = f"{parent}{key.name}{'.NAME' * ('additionalProperties' in form)}"
        for name in dict.fromkeys(re.findall(r"#/definitions/(\w+)", form)):
            places[name].add(place)
            inner = converter.shapes[name]
            is_optimizer = name.endswith("Optimizer")
            _find_places(converter, inner, "OPTIMIZER." if is_optimizer else f"{place}.", places)


def _rows(shape: Shape) -> Iterator[tuple[Key, list[str]]]:
    """Yields each different key, with the variants that have it; none if all do."""
    yield from ((key, []) for key in shape.keys)
    keys = [key for own in shape.variants.values() for key in own]
    names = [key.name for key in keys]
    for key in sorted(
        (key for place, key in enumerate(keys) if key not in keys[:place]),
        key=lambda key: names.index(key.name),
    ):
        owners = [name for name, own in shape.variants.items() if key in own]
        yield key, owners if len(owners) < len(shape.variants) else []


def _table(converter: Converter, shape: Shape, titles: dict[str, str]) -> str:
    rows = [["Key", "Of", "Takes", "Default", "Meaning"], ["---"] * 5]
    for key, owners in _rows(shape):
        form = converter.convert(key.takes)
        if key.name == shape.chooser:
            form = {"enum": [*shape.variants, *["file.py:name"] * shape.user_files]}
        default = "required" * key.required if key.default is None else _code(key.default)
        of = ", ".join(map(_code, owners))
        rows.append([_code(key.name), of, _in_words(form, titles), default, key.meaning])
    if not shape.variants:
        rows = [[row[0], *row[2:]] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _in_words(schema: Json, titles: dict[str, str]) -> str:
    forms = [form for form in forms_of(schema) if form.get("type") != "null"]
    if {"type": "string"} in forms:  # YAML's numbers and booleans are then read as text.
        forms = [form for form in forms if form not in ({"type": "number"}, {"type": "boolean"})]
    words = []
    for form in forms:
        if "$ref" in form:
            title = titles[form["$ref"].rpartition("/")[2]]
            words.append(f"[{title}](#{title.lower().replace(' ', '-')})")
        elif "enum" in form:
            words.append(", ".join(map(_code, form["enum"])))
        elif form["type"] == "array":
            item = _in_words(form["items"], titles)
            words.append("a list of such" if item in "; ".join(words) else f"list of {item}")
        elif form["type"] == "object":
            words.append(f"by name: {_in_words(form['additionalProperties'], titles)}")
        else:
            bounds = [f"{sign} {form[word]:,.15g}" for word, sign in _SIGNS.items() if word in form]
            words.append(f"{_WORDS[form['type']]} {', '.join(bounds)}".strip())
    return "; ".join(dict.fromkeys(words))


def _code(value: object) -> str:
    if isinstance(value, str) and value:
        return f"`{value}`"
    value = float(f"{value:.4g}") if isinstance(value, float) else value
    return f"`{yaml.safe_dump([value], default_flow_style=True, width=200).strip()[1:-1]}`"

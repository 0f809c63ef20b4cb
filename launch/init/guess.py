"""Puts the guesses together as a commented config, and tries it on the sample."""

import dataclasses
import logging
import math
import os
from collections.abc import Sequence
from typing import Any

from launch.init import document, questions, sampling, sources, training
from launch.init.document import Commented
from launch.init.excerpt import read_start
from launch.init.label import guess_label
from launch.init.ownership import label_owners
from launch.init.profile import is_usual_marker
from launch.init.sampling import DataSample
from launch.init.selection import select_features
from launch.init.split import by_time
from launch.terminal import plural, shorten, visible
from pipeline import config_yaml
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.sections.data_config import data_config
from pipeline.sources.files import absolute

log = logging.getLogger("fedbeam")

_Path = str | os.PathLike[str]
#: With fewer rows, holding some out could leave train empty.
_FEWEST_TO_SPLIT = 20
#: A very wide table must not take the config past its limit of 1 MiB.
_MOST_NOTED, _MOST_WARNINGS = 2000, 100


@dataclasses.dataclass(frozen=True)
class Guess:
    """Holds a config: as commented YAML, and as the mapping that the other functions take."""

    text: str
    config: dict[str, Any]
    warnings: list[str]


def guess_config(
    paths: _Path | Sequence[_Path],
    *,
    label: str | None = None,
    client: str | None = None,
    columns: Sequence[str] | None = None,
    overrides: Sequence[str] = (),
) -> Guess:
    """Guesses a config from the start of the files, and logs its warnings.

    Args:
        paths: Files, patterns or folders.
        label: The column to predict. Without one the config only prepares the data.
        client: The column that says whose a row is.
        columns: Names for the columns of delimited text that has no header.
        overrides: Keys of `data.source` that are known, spelt as for `--set`.

    Raises:
        InputError: The files cannot be read, or lack a column that was named.
    """
    # A config's paths start at its file, and where that will be saved is unknown.
    patterns = list(map(absolute, [paths] if isinstance(paths, str | os.PathLike) else paths))
    if not patterns:
        raise InputError("There are no files to guess from. Name at least one.")
    try:
        return _guess(patterns, label, client, columns, overrides)
    except InputError as error:  # It may quote a file's names and cells.
        raise InputError(visible(str(error))) from error


def _guess(
    patterns: list[str],
    label: str | None,
    client: str | None,
    columns: Sequence[str] | None,
    overrides: Sequence[str],
) -> Guess:
    given = _source_keys(overrides) | ({"columns": [c.strip() for c in columns]} if columns else {})
    source = sources.guess_source(patterns, given)
    if row := sources.first_row(source, {name for name in (label, client) if name}):
        source["columns"] = _number_columns(row, {"--label": label, "--client": client})
    usual = {"images": "label", "idx": "label", "leaf": "y"}.get(source["format"])
    client = client or ("user" if source["format"] == "leaf" else None)
    sample = sampling.take_sample(source, label or usual, client)

    warnings: list[str] = []
    is_questions = source["format"] == "squad" and not label
    values = (questions.compose if is_questions else _compose)(sample, source, warnings)
    if row:
        values["data"]["source"]["columns"] = Commented(
            source["columns"], "the files have no header"
        )
    _try_out(sample, values, warnings)
    warnings = list(map(visible, warnings))
    for warning in warnings:
        log.warning("%s", warning)
    extent = "the files'" if sample.is_whole else "the files' first"
    heading = [
        f"# Guessed by fedbeam init from {extent} {plural(sample.rows, 'row')}. Check it, then:",
        "#   fedbeam run --config config.yaml --output out",
        *(f"# Warning: {warning}" for warning in warnings),
    ]
    text = "\n".join([*heading, *document.render(values), ""])
    return Guess(text, config_yaml.parse(text, "the guess"), warnings)


def _source_keys(overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        if not override.startswith("data.source."):
            raise InputError(
                f"--set {override}: init takes keys of data.source. Edit the others in."
            )
    return dict(load_config({"data": {"source": {}}}, overrides).values["data"]["source"])


def _number_columns(row: Sequence[str], named: dict[str, str | None]) -> list[str]:
    names = [f"column_{place}" for place in range(1, len(row) + 1)]
    for flag, name in named.items():
        if name and name not in names:
            cells = zip(names[:30], row, strict=False)
            first = ", ".join(f"{column} is {shorten(cell, 20)!r}" for column, cell in cells)
            raise InputError(
                f"{flag}: there is no column '{name}', as the first row looks like data: {first}. "
                f"Give one of column_1 to {names[-1]}, or name them all with --columns."
            )
    return names


def _compose(sample: DataSample, source: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    source = dict(source)
    for split in sample.unlabelled:
        warnings.append(f"The {split} files lack the label, and are left out.")
        source["files"] = {name: own for name, own in source["files"].items() if name != split}
    if isinstance(source.get("files"), dict) and len(source["files"]) == 1:
        source["files"] = source["files"]["train"]
    data: dict[str, Any] = {"source": source, "features": {}}
    client, _ = training.guess_clients(sample, source)
    if sample.missing:
        source["missing"] = Commented(sample.missing, "beside the empty cell")

    label_type, cells = None, [cell for cell in sample.missing if not is_usual_marker(cell)]
    if sample.label:
        label = guess_label(sample, source["format"])
        data["label"] = Commented(label.keys, label.note)
        if label.absent:
            data["filters"] = [{"name": "no_label", "column": sample.label, "drop": label.absent}]
        warnings += label.warnings
        respelt = label.keys.get("map", {})
        cells += [*respelt, *(cell for cell in label.absent if not is_usual_marker(cell))]
        label_type = label.keys["type"]
    else:
        warnings.append(
            "No --label was given, so this config prepares the data and trains nothing."
        )
    is_number, by_file = label_type == "number", "file" in client.value
    owners = label_owners(sample, is_number=is_number, by_file=by_file)
    choices = select_features(sample, source["format"], label_type, owners)
    is_noted = len(choices) <= _MOST_NOTED
    for name, choice in choices.items():
        note = f"Left out: it {choice.note}" if choice.left_out else choice.note
        data["features"][name] = Commented(choice.value, note * is_noted, choice.left_out)
        if choice.warns and len(warnings) < _MOST_WARNINGS:
            fate = " It is left out." * choice.left_out
            warnings.append(f"'{shorten(name, 60)}' {choice.note.rstrip('.')}.{fate}")

    data["client"] = client
    if sample.rows < _FEWEST_TO_SPLIT:
        data["split"] = Commented({"validation": 0, "test": 0}, "too few rows to hold any out")
    elif isinstance(source.get("files"), list):
        data["split"] = Commented({"validation": 0.1, "test": 0.1})
    elif "validation" not in sample.splits - set(sample.unlabelled):
        data["split"] = Commented({"validation": 0.1}, "taken from train")
    if label_type and "split" in data and sample.rows >= _FEWEST_TO_SPLIT:
        data["split"] = by_time(sample, choices, label_type, data["split"], warnings)
    if cells:
        note = "copied from the files, so a private run does not store them"
        data["private_cells"] = Commented(list(dict.fromkeys(cells)), note)
    types = {each.type for each in choices.values() if not each.left_out}
    trainers = {}
    if label_type:
        trainers = training.guess_trainers(sample.rows, types)
    return {"seed": 0, "data": data, **trainers}


def _try_out(sample: DataSample, values: dict[str, Any], warnings: list[str]) -> None:
    """Reads the sample as the job will, so that what would stop the job shows now."""
    text = "\n".join(document.render(values))
    data = data_config(load_config(config_yaml.parse(text, "the guess")))
    columns = [column for column in data.columns() if column.kind != "image"]
    try:
        read = read_start(data.source, sample.inputs, columns, sampling.train_bytes(data.source))
    except InputError as error:
        raise InputError(f"{error} To init, give it as --set KEY=VALUE.") from None
    if not read.rejected:
        return
    path, first = read.rejected[0]
    warnings.append(
        f"{len(read.rejected):,} of the first {read.rows + len(read.rejected):,} rows cannot be "
        f"read. The first is {path}, line {first.line}: {first.reason.rstrip('.')}."
    )
    if read.rejected_share > data.max_rejected:
        share = min(math.ceil(150 * read.rejected_share) / 100, 1)
        values["data"]["max_rejected"] = Commented(share, "raised, to let the unreadable rows pass")

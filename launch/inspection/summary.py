"""Gathers what there is to say of a dataset, and lays it out for a terminal."""

import dataclasses
import os
import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np

from launch.inspection.folder import DatasetFiles
from launch.inspection.rejections import RejectionReason, by_reason
from launch.inspection.sizes import ClientSizes, client_sizes
from launch.inspection.skew import LabelSkew, label_skew
from launch.terminal import plural, shorten, table, visible
from pipeline.features import cuts
from pipeline.job import layout
from pipeline.prepared import counters, held_out
from pipeline.prepared.manifest import Manifest

_MOST_LINES = 10
#: Fields of a feature that have a column of their own, or that only a model needs.
_UNSHOWN = {"type", "missing", "log_statistics", "stds", "inliers", "outliers", "overall"}


@dataclasses.dataclass(frozen=True)
class Inspection:
    """Holds what `fedbeam inspect` shows.

    `clients` holds the splits that have any. `skew` needs both clients and a label.
    """

    manifest: Manifest
    rejections: list[RejectionReason]
    clients: dict[str, ClientSizes]
    skew: LabelSkew | None

    def as_text(self) -> str:
        parts = (_rows, _rejections, _features, _label, _clients, _skew, _warnings)
        return "\n\n".join(filter(None, ("\n".join(part(self)) for part in parts)))


def inspect_dataset(data: str | os.PathLike[str]) -> Inspection:
    """Reads the manifest, the rejected rows, the client indexes and a sample of train's records.

    Raises:
        InputError: `data` holds no prepared dataset, or a file of it is damaged.
    """
    folder = DatasetFiles(data)
    splits = folder.manifest.splits
    clients = {name: client_sizes(folder, name) for name in splits if splits[name].clients}
    return Inspection(folder.manifest, by_reason(folder), clients, label_skew(folder))


def _rows(inspection: Inspection) -> Iterator[str]:
    manifest = inspection.manifest
    counts = [(name, split.examples) for name, split in manifest.splits.items()]
    counts += [("rejected", manifest.rejected), ("filtered", manifest.filtered)]
    lines = [(name, f"{n:,}", _share(n, manifest.rows_read)) for name, n in counts]
    dropped = counters.dropped(manifest.counters)
    lines += [(f"  {shorten(name, 40)}", f"{n:,}", "") for name, n in dropped.items() if n]
    others = {name: n for name, n in manifest.counters.items() if name not in dropped}
    lines += [(shorten(name, 40), f"{n:,}", "") for name, n in others.items() if n]
    yield table([("Rows read", f"{manifest.rows_read:,}", ""), *lines], right={1, 2})
    yield visible(held_out.question(manifest))


def _rejections(inspection: Inspection) -> Iterator[str]:
    if not inspection.rejections:
        return
    lines = [
        (
            shorten(each.reason, 70),
            f"{each.rows:,}",
            f"{posixpath.basename(each.file)}, line {each.line}",
            shorten(each.text, 40),
        )
        for each in inspection.rejections[:_MOST_LINES]
    ]
    yield table([("Rejected for", "rows", "the first", "its text"), *lines], right={1})
    if rest := inspection.rejections[_MOST_LINES:]:
        rows = sum(each.rows for each in rest)
        yield f"and {plural(rows, 'row')} for other reasons; all are in {layout.REJECTED}"


def _features(inspection: Inspection) -> Iterator[str]:
    examples = inspection.manifest.splits["train"].examples
    lines = [("Feature", "type", "missing", "", "in train")]
    for name, info in inspection.manifest.features.items():
        facts = info.model_dump(exclude=_UNSHOWN, exclude_defaults=True)
        if info.type == "date" and info.statistics and info.statistics.count:
            first, last = (np.datetime64(int(facts["statistics"][k]), "s") for k in ("min", "max"))
            facts["statistics"] = f"{first} to {last}"
        if info.statistics and info.inliers:
            facts["outliers"] = f"{info.statistics.count - info.inliers.count:,}"
        missing = (f"{info.missing:,}", _share(info.missing, examples) if info.missing else "")
        described = "; ".join(_fact(*fact) for fact in facts.items())
        lines.append((shorten(name, 40), info.type, *missing, described))
    yield table(lines, right={2, 3})
    yield from map(visible, cuts.sentences(inspection.manifest))


def _fact(key: str, value: Any) -> str:
    """Describes one field of a feature's entry.

    A field that is new here is shown under its own name.
    """
    if key == "statistics" and isinstance(value, str):
        return value
    if key == "statistics" and not value["count"]:
        return "no value"
    if key == "statistics":
        low, high, mean, std = (_number(value[name]) for name in ("min", "max", "mean", "std"))
        return f"{low} to {high}, mean {mean}, std {std}"
    if key == "vocabulary":
        first = ", ".join(shorten(item, 20) for item in value[:3]) + ", ..." * (len(value) > 3)
        return f"{plural(len(value), 'value')}: {first}".removesuffix(": ")
    if key == "dynamic":
        return f"dynamic, up to {value['capacity']:,} values"
    if key == "means":
        return plural(len(value), "number")
    if key == "shape":
        return "x".join(map(str, value))
    if isinstance(value, list) and len(value) <= 5 and all(isinstance(v, str) for v in value):
        return f"{key} {', '.join(value)}"
    if isinstance(value, list | tuple | dict):
        return f"{key}: {len(value):,}"
    return f"{key} {_number(value) if isinstance(value, float) else shorten(str(value), 30)}"


def _label(inspection: Inspection) -> Iterator[str]:
    label = inspection.manifest.label
    if not label:
        return
    heading = f"Label {shorten(label.column, 40)} ({label.type})"
    if label.statistics:
        yield visible(f"{heading}: {_fact('statistics', label.statistics.model_dump())}")
        return
    names = label.vocabulary or []
    if label.above is not None:
        names = [f"up to {_number(label.above)}", f"above {_number(label.above)}"]
    elif label.positive is not None:
        names = ["negative", f"positive: {', '.join(label.positive)}"]
    counts = label.counts or []
    classes = sorted(zip(names, counts, strict=True), key=lambda each: -each[1])
    if len(classes) > _MOST_LINES:
        rest = classes[_MOST_LINES - 1 :]
        classes[_MOST_LINES - 1 :] = [(f"and {len(rest):,} more", sum(n for _, n in rest))]
    lines = [(shorten(name, 40), f"{n:,}", _share(n, sum(counts))) for name, n in classes]
    yield table([(heading, "in train", ""), *lines], right={1, 2})


def _clients(inspection: Inspection) -> Iterator[str]:
    if not inspection.clients:
        return
    lines = [["Examples a client", "clients", "least", "10%", "median", "90%", "most"]]
    for name, sizes in inspection.clients.items():
        numbers = (inspection.manifest.splits[name].clients, *sizes.percentiles.values())
        lines.append([name, *(f"{number:,}" for number in numbers)])
    yield table(lines, right=range(1, 7))
    largest = (
        f"{shorten(id_, 30)} ({n:,})" for id_, n in inspection.clients["train"].largest.items()
    )
    yield visible(f"Largest in train: {', '.join(largest)}")


def _skew(inspection: Inspection) -> Iterator[str]:
    skew, train = inspection.skew, inspection.manifest.splits["train"]
    if not skew:
        return
    yield f"Label skew {skew.distance:.2f}, where chance alone would give {skew.by_chance:.2f}"
    if skew.classes is None:
        yield "That is how many standard deviations a client's mean label is from train's."
    else:
        yield "That is the share of a client's labels that would have to change to match train."
        yield f"The median client has {plural(skew.classes, 'class', 'classes')}."
    if skew.examples < train.examples:
        yield f"Judged by {plural(skew.examples, 'example')} of {plural(skew.clients, 'client')}."


def _warnings(inspection: Inspection) -> Iterator[str]:
    yield from (f"warning: {visible(warning)}" for warning in inspection.manifest.warnings)


def _share(part: int, whole: int) -> str:
    return "<0.1%" if 0 < part < whole / 2000 else f"{part / whole:.1%}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"

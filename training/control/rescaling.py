"""Weights fit the statistics that they were trained under, so a run scales numbers by those."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeline.errors import InputError
from pipeline.prepared import dataset, withholding
from pipeline.prepared.manifest import (
    MANIFEST,
    Encoding,
    FeatureInfo,
    LabelInfo,
    Manifest,
    Outliers,
)
from training.control import encodings
from training.control.config import WarmStart
from training.distribution.process_group import ProcessGroup
from training.runs.checkpoints import Checkpoints
from training.runs.run_folder import CHECKPOINTS, RunFolder

#: Beyond this many standard deviations, or this factor between two, a column holds something else.
_MOST_APART = 100

#: Makes a private run's manifest, given that of its warm start's source if it has one.
Release = Callable[[Manifest | None], Manifest]


def for_run(
    manifest: Manifest,
    start: WarmStart | None,
    resumed: str,
    group: ProcessGroup,
    release: Release | None = None,
) -> Manifest:
    """Returns the manifest with the encoding of the run `resumed`, or else of that of `start`.

    Only the chief opens runs. A fault in either is told later, by whoever needs its weights.
    """
    used = _chosen(manifest, start, resumed, release) if group.is_chief else manifest
    if group.size > 1:
        content = b"" if used == manifest else used.to_json().encode()
        content = group.announce("the statistics", content)
        used = Manifest.from_json(content, MANIFEST) if content else manifest
    if used.release:
        return withholding.with_counts_of(used, manifest)
    if dataset.compare(used, manifest):
        return manifest
    keys = ("features", "label", "as_prepared")
    return manifest.model_copy(update={key: getattr(used, key) for key in keys})


def _chosen(
    manifest: Manifest, start: WarmStart | None, resumed: str, release: Release | None
) -> Manifest:
    run, source = RunFolder(resumed), None
    with contextlib.suppress(InputError):
        if resumed and Checkpoints(run / CHECKPOINTS).steps():
            if not dataset.compare(stored := run.read_manifest(), manifest):
                return stored
        elif start:
            source = RunFolder(start.run).read_manifest()
    if release:
        return release(source)
    return _rescaled(manifest, source, start.allow_changed) if source and start else manifest


def _rescaled(own: Manifest, source: Manifest, left_alone: list[str]) -> Manifest:
    changed = dict(encodings.changes(source, own))
    features, label = dict(own.features), own.label
    for name in set(encodings.rescaled(source, own)).difference(changed, left_alone):
        if name in features and name in source.features:
            is_given = own.config["features"][name].get("std")
            features[name] = (
                features[name] if is_given else _feature(features[name], source.features[name])
            )
        elif label and source.label and source.label.column == name and not label.std:
            label = _label(label, source.label)
    if (features, label) == (own.features, own.label):
        return own
    as_prepared = Encoding(features=own.features, label=own.label)
    return own.model_copy(update={"features": features, "label": label, "as_prepared": as_prepared})


def _feature(own: FeatureInfo, source: FeatureInfo) -> FeatureInfo:
    mean, std = np.array(encodings.scaling(own))
    to_mean, to_std = np.array(encodings.scaling(source))
    if mean.shape != to_mean.shape:
        return own
    # Of a constant, the source has learnt nothing.
    to_mean, to_std = np.where(to_std > 0, [to_mean, to_std], [mean, std])
    far = {key: np.array(z) for key, z in own.outliers or ()}
    if by := own.overall:
        # A source of one column whose scale is nearer to that of all values has learnt from them.
        twice = source.overall.components if source.overall else []
        for k, all_mean, all_std in zip(by.components, by.mean, by.std, strict=True):
            if k not in twice and to_std[k] ** 2 > std[k] * all_std:
                for key, z in far.items():
                    edge = all_mean + np.sign(z[k]) * by.limit * all_std
                    far[key][k] = (edge - to_mean[k]) / to_std[k]
                mean[k], std[k] = to_mean[k], to_std[k]
    if not _are_near(mean, std, to_mean, to_std):
        return own
    update: dict[str, Any] = {"means": to_mean.tolist(), "stds": to_std.tolist()}
    if not own.means:
        update = {"mean": to_mean.item(), "std": to_std.item()}
    update["overall"] = source.overall  # The weights have a place for just these columns.
    if far:
        # Whatever either dataset takes for ordinary is no outlier.
        unit = np.where(to_std, to_std, 1)
        shift, stretch = (mean - to_mean) / unit, np.where(std, std, unit) / unit
        bounds = {key: shift + stretch * z for key, z in far.items()}
        for key, z in source.outliers or ():
            bounds[key] = (np.minimum if key in ("below", "low") else np.maximum)(bounds[key], z)
        update["outliers"] = Outliers(**bounds)
    return own.model_copy(update=update)


def _label(own: LabelInfo, source: LabelInfo) -> LabelInfo:
    assert own.statistics and source.statistics
    (mean, std), (to_mean, to_std) = (np.array(encodings.scaling(x)) for x in (own, source))
    if not (to_std.all() and _are_near(mean, std, to_mean, to_std)):
        return own
    given = {"mean": to_mean.item(), "std": to_std.item()}
    return own.model_copy(update={**given, "statistics": own.statistics.model_copy(update=given)})


def _are_near(mean: np.ndarray, std: np.ndarray, to_mean: np.ndarray, to_std: np.ndarray) -> bool:
    """Most components of a vector must be, as a rare one's spread is a matter of chance."""
    reach = _MOST_APART * to_std
    is_near = (np.abs(mean - to_mean) <= reach) & (std <= reach)
    return bool(np.mean(is_near & ((std == 0) | (_MOST_APART * std >= to_std))) > 0.5)

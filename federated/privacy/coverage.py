"""Measures how much of the data a private run's vocabularies and classes leave out.

These are exact counts, like scores. They go to the log and the result, and never to the model.
"""

from collections.abc import Iterator

import numpy as np

from pipeline.encoders.base import MISSING_ID, UNKNOWN_ID
from pipeline.features.cuts import percent
from pipeline.reader import Reader

_SAMPLE_BYTES, _MOST_ROWS = 8 << 20, 20_000
#: A model misses much of a feature once this share of its values is unknown.
_MUCH = 0.25
_SHOWN = 5


def warnings(reader: Reader, *, is_personal: bool) -> Iterator[str]:
    manifest, exact = reader.manifest, reader.prepared
    if not (spent := manifest.release and manifest.release.spent.get("vocabularies")):
        return
    if manifest.label and exact.label and exact.label.type == "class":
        counts = dict(zip(exact.label.vocabulary or (), exact.label.counts or (), strict=True))
        if rare := counts.keys() - set(manifest.label.vocabulary or ()):
            share = percent(sum(counts[name] for name in rare), sum(counts.values()))
            yield (
                f"{len(rare):,} of the {len(counts):,} classes of '{exact.label.column}', with "
                f"{share} of train's rows, have too few clients to be named. The model can never "
                "predict them. To have them, list all the classes in data.label.vocabulary."
            )
    rows = min(max(_SAMPLE_BYTES // reader.preprocessor.example_bytes, 1), _MOST_ROWS)
    features, lossy = next(reader.numpy_batches(batch_size=rows)).features, []
    for name in (name for name in spent.columns if name in manifest.features):
        unknown, values = np.sum(features[name] == UNKNOWN_ID), np.sum(features[name] != MISSING_ID)
        if name == manifest.config["client"].get("column"):
            if not is_personal:
                yield (
                    f"'{name}' names the client, so all its values are unknown to the model. To "
                    "give each client its own vector, name that table in federated.personal."
                )
        elif unknown > _MUCH * values:
            size = len(manifest.features[name].vocabulary or ())
            lossy.append(f"{percent(int(unknown), int(values))} of '{name}', beside {size:,} named")
    if lossy:
        more = f"; and more in {len(lossy) - _SHOWN:,} other features" * (len(lossy) > _SHOWN)
        yield (
            f"Values that few clients have are unknown to the model: {'; '.join(lossy[:_SHOWN])}"
            f"{more}. Give such a feature a public vocabulary, or hash_buckets."
        )

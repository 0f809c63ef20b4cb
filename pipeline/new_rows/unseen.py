"""Counts the values that a model has not seen, as another spelling gives no other sign."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pipeline import spellings
from pipeline.prepared.manifest import Manifest

_SHOWN_FEATURES = 5
#: In these types of feature, new words are usual.
_WORDS = ("text", "windows")


class UnseenValues:
    """Counts the new rows' values that are outside the run's vocabularies."""

    def __init__(self, manifest: Manifest) -> None:
        self._known = {
            name: pa.array(info.vocabulary, pa.string())
            for name, info in manifest.features.items()
            if info.vocabulary is not None and info.type not in _WORDS
        }
        self._counts, self._totals = Counter[str](), Counter[str]()
        self._firsts: dict[str, str] = {}
        self._features, self._rows = manifest.features, 0
        #: The features that train nearly always had, while no new row has had them.
        few = manifest.splits["train"].examples / 2
        counted = {} if manifest.release else manifest.features
        self._empty = [name for name, info in counted.items() if info.missing < few]

    def add(self, examples: pa.StructArray) -> None:
        self._rows += len(examples)
        self._empty = [n for n in self._empty if examples.field(n).null_count == len(examples)]
        for name, known in self._known.items():
            values = examples.field(name)
            values = (values.flatten() if pa.types.is_nested(values.type) else values).drop_null()
            values = spellings.in_style(values, self._features[name].style)
            self._totals[name] += len(values)
            if len(new := values.filter(pc.invert(pc.is_in(values, known)))):
                self._counts[name] += len(new)
                if name not in self._firsts:
                    self._firsts[name] = _show(new[:1], known)

    def warnings(self) -> Iterator[str]:
        names = sorted(self._counts, key=lambda name: -self._counts[name] / self._totals[name])
        listed = "; ".join(
            f"{self._counts[n]:,} of {self._totals[n]:,} in '{n}', such as {self._firsts[n]}"
            for n in names[:_SHOWN_FEATURES]
        )
        if listed:
            yield f"Values outside the run's vocabularies count as unknown: {listed}."
        if self._rows > 1 and self._empty:
            empty = ", ".join(f"'{name}'" for name in self._empty[:_SHOWN_FEATURES])
            yield f"No row has a value in {empty}, which most of train's rows had."


def _show(value: pa.Array, known: pa.Array) -> str:
    near = known.filter(pc.is_in(spellings.rough(known), spellings.rough(value)))
    hint = f", which train spells {near[0].as_py()[:60]!r}" if len(near) else ""
    return f"{value[0].as_py()[:60]!r}{hint}"

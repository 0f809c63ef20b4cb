"""Slots: the features that come as one id or a list of ids, and the tables that they look up."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keras import layers

from models.layers.pooling import Bag, Combiner
from models.layers.tables import Table
from models.spec import Spec
from pipeline import schema
from pipeline.errors import InputError, suggest


class Slot(schema.Section):
    """How one slot differs from the model's defaults.

    Attributes:
        width: That of its vectors, if not the model's `embedding_size`.
        combiner: How a list's vectors become one, if not as the model says.
        table: The feature whose table it uses, in place of one of its own.
    """

    width: schema.Count | None = None
    combiner: Combiner | None = None
    table: schema.Text | None = None


#: The key `slots` of a model.
SlotKeys = dict[schema.Text, Slot] | None


class Slots(layers.Layer):
    """The tables of all of a dataset's slots.

    Args:
        extra: Columns that every table has beyond its width, such as a bias.
        aliases: For a slot, the names of other entries of a batch that hold such ids too.
        options: For each `Table`.
    """

    def __init__(
        self,
        spec: Spec,
        width: int,
        combiner: Combiner = "sqrtn",
        keys: SlotKeys = None,
        *,
        extra: int = 0,
        aliases: Callable[[str], Sequence[str]] = lambda name: (),
        **options: Any,
    ) -> None:
        super().__init__(autocast=False)
        _check(keys or {}, spec)
        slots = {name: (keys or {}).get(name, Slot()) for name in spec.sizes}
        self._owners = {name: slot.table or name for name, slot in slots.items()}
        self._tables: dict[str, Table] = {}
        for owner in dict.fromkeys(self._owners.values()):
            members = [name for name in slots if self._owners[name] == owner]
            features = [each for name in members for each in (name, *aliases(name))]
            columns = (slots[owner].width or width) + extra
            self._tables[owner] = spec.table(owner, columns, features, **options)
            self._tables[owner].build()
        self._poolings = {
            name: Bag(slot.combiner or combiner)
            for name, slot in slots.items()
            if spec.shapes[name]
        }
        self.built = True

    def width(self, name: str) -> int:
        return self._tables[self._owners[name]].width

    def vector(self, name: str, features: Mapping[str, Any], alias: str | None = None) -> Any:
        """One for each value of a feature: a slot's from its table, any other's as it stands."""
        values = features[alias or name]
        if name not in self._owners:
            return values
        vectors = self._tables[self._owners[name]](values, feature=alias or name)
        return self._poolings[name](vectors, values) if name in self._poolings else vectors


def flat(x: Any) -> Any:
    return x if len(x.shape) == 2 else layers.Flatten()(x)


def projected(x: Any, width: int) -> Any:
    """A learnt map to the width at which vectors meet (Ginart et al. 2019, arXiv:1909.11810)."""
    return x if x.shape[-1] == width else layers.Dense(width, use_bias=False)(x)


def have_same_ids(spec: Spec, one: str, other: str) -> bool:
    first, second = (
        (info.vocabulary, info.hash_buckets, info.dynamic, info.boundaries)
        for info in map(spec.manifest.features.__getitem__, (one, other))
    )
    return first == second


def _check(keys: Mapping[str, Slot], spec: Spec) -> None:
    for name, slot in keys.items():
        key = f"model.slots.{name}"
        for at, named in ((key, name), (f"{key}.table", slot.table or name)):
            if named not in spec.sizes:
                raise InputError(
                    f"{at}: '{named}' is no feature of ids. {suggest(named, spec.sizes)}"
                )
        if slot.combiner and not spec.shapes[name]:
            raise InputError(f"{key}.combiner: '{name}' is one id, not a list. Remove this key.")
        if slot.table in (None, name):
            continue
        assert slot.table is not None
        if slot.width:
            raise InputError(f"{key}.width: set it on '{slot.table}', whose table this uses.")
        if (further := keys.get(slot.table, Slot()).table) not in (None, slot.table):
            raise InputError(f"{key}.table: '{slot.table}' has none of its own. Name '{further}'.")
        if not have_same_ids(spec, name, slot.table):
            raise InputError(
                f"{key}.table: '{name}' and '{slot.table}' number their values differently. Give "
                f"both the same hash_buckets or dynamic, or set data.features.{name}.vocabulary_of."
            )

"""Groups the columns of each kind, so that one encoder takes them all as a matrix."""

import collections
from collections.abc import Callable, Hashable, Mapping

from pipeline.encoders.base import Encoder
from pipeline.encoders.layout import BlockLayout
from pipeline.encoders.parsing import BYTES, Stored
from pipeline.prepared import float64


class EncoderGroups:
    """Holds an encoder for each group of columns, and for each column that is of no `kind`.

    Args:
        encoders: Each column's own encoder, by its key in a record.
        apart: Gives each column a value. Columns whose values differ share no group.

    Attributes:
        encoders: The encoders, by the key of a group or the name of a column.
        layout: Where the columns are among what those encoders give.
        twins: For each of them that needs exact numbers, the key of their float64 bytes.
        stored: How records hold all that the encoders need, by those keys.
        members: For each of those keys that stands for a group, the keys in a record.
    """

    def __init__(
        self, encoders: Mapping[str, Encoder], apart: Callable[[str], Hashable] = lambda name: None
    ) -> None:
        self.encoders = {name: each for name, each in encoders.items() if each.kind is None}
        kinds = collections.defaultdict(list)
        for name in sorted(encoders.keys() - self.encoders.keys()):
            each = encoders[name]
            kinds[type(each), each.kind, each.takes_float64, apart(name)].append(name)
        groups = {f"\0group {number}": names for number, names in enumerate(kinds.values())}
        for key, names in groups.items():
            self.encoders[key] = encoders[names[0]].for_group([encoders[name] for name in names])
        self.layout = BlockLayout(
            {key: {name: encoders[name].spec for name in names} for key, names in groups.items()}
        )
        self.twins = {
            key: key + float64.SUFFIX for key, each in self.encoders.items() if each.takes_float64
        }
        self.stored = {key: each.stored for key, each in self.encoders.items()}
        self.stored |= dict.fromkeys(self.twins.values(), Stored(BYTES))
        self.members = groups | {
            twin: [name + float64.SUFFIX for name in groups[key]]
            for key, twin in self.twins.items()
            if key in groups
        }

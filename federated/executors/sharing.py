"""Divides a cohort among processes, and gives each what the others' clients returned."""

from collections.abc import Sequence

from federated.executors import OwnOutputs
from federated.executors.threads import deal
from federated.sampling import Participant
from training.distribution.process_group import ProcessGroup, pack, unpack


def share_of(everyone: Sequence[Participant], group: ProcessGroup) -> list[Participant]:
    """Returns this process's participants, the longest first."""
    return deal(everyone, group.size)[group.rank]


def swapped(own: OwnOutputs, group: ProcessGroup) -> OwnOutputs:
    """Returns everyone's own outputs. Only training is shared, and there a client reports once."""
    if group.size == 1:
        return own
    flat = {f"{key}/{id}": array for id, (row,) in own.items() for key, array in row.items()}
    everyone: OwnOutputs = {}
    for content in group.gather("the clients' own results", pack(flat)):
        for name, array in unpack(content).items():
            key, _, id = name.partition("/")
            everyone.setdefault(id, [{}])[0][key] = array
    return everyone

"""Lays clients out in lanes: chunks as `executors.chunks` has them, with a first axis of lanes."""

import collections
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from federated.executors import ClientInput
from federated.executors.chunks import Chunk, Chunker, Segment
from federated.local_batches import BatchRun
from training import trees

#: The ids of the clients that report in a chunk, by their lane and the segment that they end.
Reports = dict[tuple[int, int], str]


def grouped(clients: Iterable[ClientInput], lanes: int) -> Iterator[list[ClientInput]]:
    """Gathers clients that have the same kinds of pass. They should come sorted by size."""
    waiting = collections.defaultdict(list)
    for client in clients:
        phases = tuple(each.phase for each in client.passes)
        waiting[phases].append(client)
        if len(waiting[phases]) == lanes:
            yield waiting.pop(phases)
    yield from waiting.values()


def empty(chunker: Chunker, lanes: int) -> Chunk:
    """Returns zeros, on which an idle lane computes nothing that could overflow."""
    like = chunker.empty()
    chunk = trees.map_leaves(lambda x: np.zeros((lanes, *x.shape), x.dtype), like)
    return chunk._replace(used=like.used)


def chunks(
    chunker: Chunker, lanes: int, round: int, groups: Iterable[Sequence[ClientInput]]
) -> Iterator[tuple[Chunk, Reports]]:
    chunk, filled, used, reports = empty(chunker, lanes), 0, 0, Reports()
    for group in groups:
        starts = True
        for number in range(len(group[0].passes)):
            passes = [_Pass(chunker, round, client, number) for client in group]
            done, longest = 0, max(each.steps for each in passes)
            while done < longest:
                taken = min(longest - done, chunker.steps - filled)
                for lane, each in enumerate(passes):
                    ends = each.reports and done + taken == longest
                    own = each.fill(chunk, lane, filled, done, taken)
                    control = filled, filled + own, done, each.phase, starts, ends
                    chunk.segments[lane, used] = *control, *each.info
                    if chunker.value_count:
                        chunk.values[lane, used] = group[lane].values
                    if ends:
                        reports[lane, used] = group[lane].participant.client.id
                idle = Segment(*chunk.segments[0, used])._replace(end=filled, reports=0)
                chunk.segments[len(group) :, used] = idle
                starts, done, filled, used = False, done + taken, filled + taken, used + 1
                if filled == chunker.steps or used == chunker.segments:
                    yield chunk._replace(used=np.int32(used)), reports
                    chunk, filled, used, reports = empty(chunker, lanes), 0, 0, {}
    if used:
        yield chunk._replace(used=np.int32(used)), reports


class _Pass:
    """Hands out the batches of a client's pass of this `number`."""

    def __init__(self, chunker: Chunker, round: int, given: ClientInput, number: int) -> None:
        client, _, staleness, faulty = given.participant
        self.phase, windows, self.steps, stream, shuffle, reports, skipped = given.passes[number]
        self.reports = reports and self.steps > 0
        seed, self._runs = chunker.batches.plan(
            round, client, windows, self.steps, stream, shuffle, skipped
        )
        self.info = client.examples, staleness, faulty, *seed.tolist()
        self._run: BatchRun | None = None
        self._extras, self._behind = given.extras, sum(x.steps for x in given.passes[:number])

    def fill(self, chunk: Chunk, lane: int, begin: int, done: int, most: int) -> int:
        """Writes its next batches to a lane from `begin` on, and returns how many it had."""
        place, count = begin, min(max(self.steps - done, 0), most)
        while place < begin + count:
            rows, picks, counts = self._run or next(self._runs)
            taken = min(len(picks), begin + count - place)
            for matrix, target in zip(rows, chunk.rows, strict=True):
                # Any mode but the default writes straight into the target.
                matrix.take(picks[:taken], 0, target[lane, place : place + taken], mode="clip")
            chunk.counts[lane, place : place + taken] = counts[:taken]
            is_left = taken < len(picks)
            self._run = BatchRun(rows, picks[taken:], counts[taken:]) if is_left else None
            place += taken
        for name, target in chunk.extras.items():
            target[lane, begin:place] = self._extras[name][self._behind + done :][:count]
        return count

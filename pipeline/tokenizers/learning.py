"""Learns WordPiece's pieces by joining the commonest neighbours, as Sennrich et al. 2016 do.

Hugging Face's trainer gives other pieces from run to run, and takes texts where we have counts.
"""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping

from pipeline.tokenizers.wordpiece import CONTINUES, MAX_WORD_LENGTH

_Pair = tuple[str, str]


def learn(counts: Mapping[str, int], size: int, min_count: int = 1) -> list[str]:
    """Learns up to `size` pieces of the counted words: their characters, then ever longer ones.

    Ties break by value, so the order of `counts` does not matter.
    """
    words = [
        ([word[0], *(CONTINUES + character for character in word[1:])], count)
        for word, count in counts.items()
        if len(word) <= MAX_WORD_LENGTH
    ]
    alphabet: Counter[str] = Counter()
    for parts, count in words:
        for part in parts:
            alphabet[part] += count
    ranked = sorted(alphabet, key=lambda part: (-alphabet[part], part))
    pieces = dict.fromkeys(part for part in ranked[:size] if alphabet[part] >= min_count)
    pairs = _Pairs(words)
    while len(pieces) < size and (piece := pairs.join_commonest(min_count)):
        pieces[piece] = None
    return list(pieces)


class _Pairs:
    """Counts of neighbouring parts. A join recounts only the words that hold its pair."""

    def __init__(self, words: list[tuple[list[str], int]]) -> None:
        self._words = words
        self._counts: Counter[_Pair] = Counter()
        self._holders: defaultdict[_Pair, set[int]] = defaultdict(set)
        for number in range(len(words)):
            self._tally(number, self._counts, 1)
        self._heap = [(-count, pair) for pair, count in self._counts.items()]
        heapq.heapify(self._heap)

    def join_commonest(self, min_count: int) -> str | None:
        """Returns the new piece, if any pair occurs `min_count` times."""
        while self._heap and -self._heap[0][0] >= min_count:
            negated, pair = heapq.heappop(self._heap)
            if -negated == self._counts[pair]:  # Or else a later entry has its count.
                return self._join(pair)
        return None

    def _join(self, pair: _Pair) -> str:
        piece = pair[0] + pair[1].removeprefix(CONTINUES)
        changes: Counter[_Pair] = Counter()
        for number in self._holders.pop(pair):
            self._tally(number, changes, -1)
            parts, place = self._words[number][0], 0
            while place < len(parts) - 1:
                if (parts[place], parts[place + 1]) == pair:
                    parts[place : place + 2] = [piece]
                place += 1
            self._tally(number, changes, 1)
        for changed, change in changes.items():
            if change:
                self._counts[changed] += change
                heapq.heappush(self._heap, (-self._counts[changed], changed))
        return piece

    def _tally(self, number: int, counts: Counter[_Pair], sign: int) -> None:
        parts, count = self._words[number]
        for pair in itertools.pairwise(parts):
            counts[pair] += sign * count
            if sign > 0:
                self._holders[pair].add(number)

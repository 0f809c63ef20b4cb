"""Cuts a context into overlapping windows, as BERT does (Devlin et al. 2019).

[CLS] the question [SEP] some of the context [SEP]
"""

import functools
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.prepared import counters
from pipeline.questions.question import Answer, Question
from pipeline.tokenizers import wordpiece

PAD, CLS, SEP = "[PAD]", "[CLS]", "[SEP]"
#: Without a vocabulary these have the first ids, and the hashes of words the others.
SPECIAL = (PAD, CLS, SEP)
#: A record holds a window's ids under the feature's name, and the rest under that with these.
OFFSETS, ANSWER, TRIM, QUESTION = "/offsets", "/answer", "/trim", "/question"

#: The default of `model.max_answer_length`.
USUAL_ANSWER_LENGTH = 30

_USUAL_STRIDE = 128
_KEPT_CONTEXTS = 1 << 14


class Window(NamedTuple):
    """Holds what a model reads at once.

    Attributes:
        ids: The ids of its tokens, without padding.
        offsets: Where each token starts and ends in the context, or 0 and 0 if it is not of that.
        answer: The first and the last token of a gold answer, or [CLS] if it holds none whole.
            Where no window holds one whole, the one that holds most has that part.
        trim: How many characters of those two lie outside the answer. Below 0, the answer goes on.
    """

    ids: np.ndarray
    offsets: np.ndarray
    answer: tuple[int, int] = (0, 0)
    trim: tuple[int, int] = (0, 0)

    def characters(self, first: int, last: int, trim: tuple[int, int] = (0, 0)) -> slice:
        """Returns the part of the context that the tokens from `first` to `last` stand for."""
        return slice(int(self.offsets[first, 0]) + trim[0], int(self.offsets[last, 1]) - trim[1])


class Tokenizer:
    """Maps word pieces to their lines in `vocabulary`, or else hashes whole words."""

    def __init__(
        self, vocabulary: Sequence[str] | None, hash_buckets: int | None, *, lowercase: bool
    ) -> None:
        self._buckets, self._lowercase = hash_buckets, lowercase
        # With no pieces, each word is one unknown token.
        pieces = vocabulary or [*SPECIAL, wordpiece.UNKNOWN]
        self._pieces = wordpiece.WordPiece(pieces, lowercase=lowercase)
        self.special = {token: self._pieces.ids[token] for token in SPECIAL}

    def __call__(self, text: str) -> np.ndarray:
        """Returns a row a token: its id, its start and its end."""
        tokens = np.array(self._pieces.tokenize(text), np.int32).reshape(-1, 3)
        if self._buckets:
            words = wordpiece.split(text, lowercase=self._lowercase)
            hashes = np.array([zlib.crc32(word.encode()) for word in words], np.int64)
            tokens[:, 0] = len(SPECIAL) + hashes % (self._buckets - len(SPECIAL))
        return tokens


class Cutter:
    """Cuts a question's context into windows.

    Windows start `stride` tokens apart, or closer where that would skip some of the context.
    Without a `stride` they overlap by half at least, so any answer of that length is whole in one.

    Attributes:
        counts: The manifest's counters, for the questions so far.
    """

    def __init__(
        self, tokenizer: Tokenizer, max_length: int, stride: int | None, max_question_length: int
    ) -> None:
        self._tokenizer, self._max_length = tokenizer, max_length
        self._stride, self._max_question_length = stride, max_question_length
        self._context = functools.lru_cache(_KEPT_CONTEXTS)(tokenizer)  # Questions share them.
        self.counts = Counter[str]()

    def __call__(self, question: Question) -> list[Window]:
        cls, sep = ([self._tokenizer.special[token]] for token in (CLS, SEP))
        asked = self._tokenizer(question.text)[:, 0]
        head = np.concatenate([cls, asked[: self._max_question_length], sep])
        capacity, tokens = self._max_length - len(head) - 1, self._context(question.context)
        step = min(self._stride or min(_USUAL_STRIDE, (capacity + 1) // 2), capacity)
        spans = [(answer, *_covering(tokens, answer)) for answer in question.answers]
        spans = [(answer, first, last) for answer, first, last in spans if first <= last]
        begins, windows = np.arange(0, max(len(tokens) - capacity, 0) + step, step), []

        def labelled(window: Window, answer: Answer, first: int, last: int) -> Window:
            place = first + len(head), last + len(head)
            whole = window.characters(*place)
            trim = answer.start - whole.start, whole.stop - answer.end
            return window._replace(answer=place, trim=trim)

        for begin in begins.tolist():
            own = tokens[begin : begin + capacity]
            offsets = np.zeros((len(head) + len(own) + 1, 2), np.int32)
            offsets[len(head) : -1] = own[:, 1:]
            window = Window(np.concatenate([head, own[:, 0], sep]), offsets)
            for answer, first, last in spans:
                if begin <= first and last < begin + capacity:
                    window = labelled(window, answer, first - begin, last - begin)
                    break
            windows.append(window)
        is_answer_cut = bool(question.answers) and not any(window.answer[0] for window in windows)
        if is_answer_cut and spans:  # With [CLS] in every window, it would teach "no answer".
            answer, first, last = spans[0]
            firsts, lasts = np.maximum(first - begins, 0), np.minimum(last - begins, capacity - 1)
            best = int(np.argmax(lasts - firsts))
            windows[best] = labelled(windows[best], answer, int(firsts[best]), int(lasts[best]))
        length = min((last - first + 1 for _, first, last in spans), default=0)
        self.counts.update(
            {
                counters.EXTRA_WINDOWS: len(windows) - 1,
                counters.UNANSWERABLE: int(not question.answers),
                counters.INSIDE_TOKEN: int(any(max(window.trim) > 0 for window in windows)),
                counters.IN_NO_WINDOW: int(is_answer_cut),
                counters.CUT_QUESTION: int(len(asked) > self._max_question_length),
                counters.LONG_ANSWER: int(length > USUAL_ANSWER_LENGTH),
            }
        )
        return windows


def _covering(tokens: np.ndarray, answer: Answer) -> tuple[int, int]:
    """Returns the first and the last token that have a character of the answer."""
    first = np.searchsorted(tokens[:, 2], answer.start, side="right")
    return int(first), int(np.searchsorted(tokens[:, 1], answer.end)) - 1

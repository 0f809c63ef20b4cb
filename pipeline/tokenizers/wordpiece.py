"""Cuts words greedily into the longest known pieces, as BERT does (Devlin et al. 2019).

Characters are normalized one at a time, so each token knows its place in the text, and TensorFlow,
which has no Unicode normalization, can do the same with a table. `benchmarks/wordpiece.py` shows
why this is no library's: Hugging Face's has no offsets, and reads hundreds of characters otherwise.
"""

import functools
import re
import string
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

UNKNOWN = "[UNK]"
#: What a piece begins with, unless it begins its word.
CONTINUES = "##"
#: A word of more characters is unknown.
MAX_WORD_LENGTH = 100
#: The first and last code of each block whose characters are words by themselves.
IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)

_WORD = re.compile("[^ ]+")
_IDEOGRAPH = re.compile("|".join(f"[{chr(first)}-{chr(last)}]" for first, last in IDEOGRAPHS))


class Token(NamedTuple):
    """Holds a piece's id, and the span `text[start:end]` that it was made of."""

    id: int
    start: int
    end: int


class WordPiece:
    """Tokenizes text. A token's id is its place in `vocabulary`, which must hold `UNKNOWN`.

    With `lowercase`, accents go too, as in BERT's uncased models. `[SEP]` in a text is only text.
    """

    def __init__(self, vocabulary: Sequence[str], *, lowercase: bool) -> None:
        self.ids = {piece: place for place, piece in enumerate(vocabulary)}
        self._unknown = self.ids[UNKNOWN]
        self._lowercase = lowercase

    def tokenize(self, text: str) -> list[Token]:
        forms = [normalize(character, self._lowercase) for character in text]
        origins = [place for place, form in enumerate(forms) for _ in form]
        tokens = []
        for word in _WORD.finditer("".join(forms)):
            pieces = cut(word[0], self.ids) or [Token(self._unknown, 0, len(word[0]))]
            for piece, first, stop in pieces:
                start, end = origins[word.start() + first], origins[word.start() + stop - 1] + 1
                while end < len(text) and not forms[end] and _is_accent(text[end]):
                    end += 1
                tokens.append(Token(piece, start, end))
        return tokens


def cut(word: str, ids: Mapping[str, int]) -> list[Token]:
    """Returns the pieces of one of `split`'s words, or none if it is unknown."""
    if len(word) > MAX_WORD_LENGTH:
        return []
    pieces, start = [], 0
    while start < len(word):
        prefix = CONTINUES if start else ""
        for end in range(len(word), start, -1):
            if (piece := ids.get(prefix + word[start:end])) is not None:
                break
        else:
            return []
        pieces.append(Token(piece, start, end))
        start = end
    return pieces


def split(text: str, *, lowercase: bool) -> list[str]:
    """Returns the words that get cut into pieces: BERT's basic tokenization."""
    return _WORD.findall(text.translate(_FORMS[lowercase]))


class _Forms(dict[int, str]):
    """Holds `normalize` by code for `str.translate`, and fills as characters turn up."""

    def __init__(self, lowercase: bool) -> None:
        self._lowercase = lowercase

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, normalize(chr(code), self._lowercase))


_FORMS = {lowercase: _Forms(lowercase) for lowercase in (False, True)}


@functools.lru_cache(maxsize=1 << 16)
def normalize(character: str, lowercase: bool) -> str:
    """Returns what stands for a character, such that plain spaces alone part the words."""
    category = unicodedata.category(character)
    if character in "\t\n\r" or category.startswith("Z"):
        return " "
    if character == "\ufffd" or category in ("Cc", "Cf"):
        return ""
    form = character
    if lowercase:
        form = "".join(c for c in unicodedata.normalize("NFD", form.lower()) if not _is_accent(c))
    if _IDEOGRAPH.match(character):
        return f" {form} "
    return "".join(f" {c} " if _is_punctuation(c) else c for c in form)


@functools.cache
def changes(lowercase: bool) -> dict[int, str]:
    """Lists `normalize` by rising code, for all that it changes but by spacing an ideograph."""
    forms = {}
    for character in map(chr, range(sys.maxunicode + 1)):
        category = unicodedata.category(character)
        is_plain = category == "Lo" and unicodedata.is_normalized("NFD", character)
        if is_plain or category in ("Cn", "Co", "Cs"):
            continue
        if (form := normalize(character, lowercase)) != character:
            forms[ord(character)] = form
    return forms


def _is_accent(character: str) -> bool:
    return unicodedata.category(character) == "Mn"


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")

"""Computes exact match and F1, as SQuAD 2.0 defines them (Rajpurkar et al. 2016, 2018)."""

import re
import string
from collections import Counter
from collections.abc import Iterable

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")


def score(answer: str, gold: Iterable[str]) -> tuple[bool, float]:
    """Returns the best exact match and F1 over `gold`. If that has no word, only "" is right."""
    given, wanted = _words(answer), list(filter(None, map(_words, gold)))
    if not (given and wanted):
        return (is_right := not (given or wanted)), float(is_right)
    return given in wanted, max(_f1(given, each) for each in wanted)


def _words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(given: list[str], wanted: list[str]) -> float:
    return 2 * (Counter(given) & Counter(wanted)).total() / (len(given) + len(wanted))

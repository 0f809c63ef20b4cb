"""Says what a word is. `pipeline.in_graph.ops` does in TensorFlow what `split` does in Arrow.

Both run the same RE2 patterns. These list their characters, since what a class such as `\\pL`
holds depends on the version of Unicode that each library was built with.
"""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

_SPACES = (
    r"\x00-\x1f\x7f-\xa0\x{1680}\x{2000}-\x{200b}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}"
    r"\x{fe0f}\x{feff}"
)
_ALONE = (
    r"!-/:-@\[-`{-~\xa1-\xa9\xab-\xb1\xb4\xb6-\xb8\xbb\xbf\xd7\xf7"  # Latin punctuation
    r"\x{60c}\x{61b}\x{61f}\x{6d4}\x{964}\x{965}"  # Arabic and Indic punctuation
    r"\x{2010}-\x{2bff}\x{1f000}-\x{1faff}"  # Typographic marks, currencies, symbols, emoji
    r"\x{3001}-\x{30ff}\x{3400}-\x{9fff}\x{f900}-\x{faff}\x{20000}-\x{3ffff}"  # Chinese, Japanese
    r"\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff20}"  # Full-width punctuation
)
#: Those of Unicode 16 and 17, which one library may know and the other not.
_NEWEST_CAPITALS = (
    r"\x{1c89}\x{a7cb}\x{a7cc}\x{a7ce}\x{a7d2}\x{a7d4}\x{a7da}\x{a7dc}"
    r"\x{10d50}-\x{10d65}\x{16ea0}-\x{16eb8}"
)

#: Patterns and their replacements, after which only plain spaces part the words.
_SPACING = ((f"[{_SPACES}]", " "), (f"[{_ALONE}]", r" \0 "))
#: Done before lowering: the letters whose lower case depends on the library or on their neighbours.
FOLDING = ((r"\x{130}", "i"), (r"[\x{3a3}\x{3c2}]", "\u03c3"), (f"[{_NEWEST_CAPITALS}]", "\ufffd"))


def rewrites(*, lowercase: bool) -> tuple[tuple[str, str], ...]:
    return (*_SPACING, *FOLDING) if lowercase else _SPACING


def rewrite(text: pa.Array, rules: Iterable[tuple[str, str]], *, lowercase: bool) -> pa.Array:
    for pattern, replacement in rules:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.utf8_lower(text) if lowercase else text


def split(text: pa.Array, *, lowercase: bool) -> pa.ListArray:
    """Returns each text's words. A punctuation mark, symbol or Chinese character stands alone."""
    text = rewrite(text, rewrites(lowercase=lowercase), lowercase=lowercase)
    text = pc.ascii_trim_whitespace(text)
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))

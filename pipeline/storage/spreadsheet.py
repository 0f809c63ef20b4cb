"""Keeps a user's text from being computed by a spreadsheet that opens a CSV of ours."""

import re

# A spreadsheet may also part cells at a semicolon or a tab, whatever the quotes around them.
_START, _SIGN = r"(^|[;\t\r\n])", r"""(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])"""
_FORMULA, _MARKED = re.compile(_START + _SIGN), re.compile(f"{_START}'{_SIGN}")
#: These start like a formula, but can compute nothing: -1, +5%, and a bare sign.
_HARMLESS = re.compile(r"[-+]+|[-+][\d.,]+([eE][-+]?\d+)?%?")


def as_text(cell: str) -> str:
    """Puts a ' before whatever a spreadsheet would compute."""
    return cell if _HARMLESS.fullmatch(cell) else _FORMULA.sub(r"\1'", cell)


def from_text(cell: str) -> str:
    """Takes away what `as_text` put in."""
    return _MARKED.sub(r"\1", cell)

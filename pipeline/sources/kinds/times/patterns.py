"""Defines the spellings of a date, as regular expressions over lower-case text.

Groups are named after strftime's letters. `Y` holds two or four digits, and `m` a number or a name.
"""

import re

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
#: Hours east of UTC. Names with two common meanings, such as CST and IST, are left out.
ZONES = {
    **{"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "jst": 9},
    **{"edt": -4, "est": -5, "cdt": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8},
}

_MONTH_NAME = (
    "(?P<m>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_YEAR, _SHORT_YEAR, _ANY_YEAR = r"(?P<Y>\d{4})", r"(?P<Y>\d\d)", r"(?P<Y>\d{4}|\d\d)"
_MONTH, _DAY = r"(?P<m>\d\d?)", r"(?P<d>\d\d?)"
_ORDINAL_DAY = f"{_DAY}(?:st|nd|rd|th)?"
_HALF = r"(?P<p>[ap])\.?m\.?"
_ZONE = rf"(?P<z>{'|'.join(ZONES)}|(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?)"
_CLOCK = (
    r"(?P<H>\d\d?)(?:[:.]?(?P<M>\d\d)(?:[:.]?(?P<S>\d\d)(?:[.,]\d+)?)?)?"
    rf"(?:\pZ?{_HALF})?(?: ?{_ZONE}(?: utc| \([a-z ]+\)|\[[\w/]+\])?)?"
)
_GAP = "[-/.] ?"


def _dated(date: str) -> str:
    return f"^(?:{_WEEKDAY},? +)?{date}(?:(?:[t_:]|,? +(?:at )?){_CLOCK})?$"


ISO = _dated(f"{_YEAR}[-/.年] ?{_MONTH}[-/.月] ?{_DAY}[.日]?")
_DAY_IN_DIGITS = r"(?P<Y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)"
#: A date and perhaps a time in digits alone, which could also be Unix time.
DIGITS = rf"^{_DAY_IN_DIGITS}(?P<H>\d\d)?(?P<M>\d\d)?(?P<S>\d\d)?(?:\.0)?$"
#: The spellings that can be read in only one way.
PLAIN = (
    ISO,
    _dated(rf"{_DAY_IN_DIGITS}(?:\.0)?"),  # pandas adds that once a column has a gap.
    _dated(rf"{_ORDINAL_DAY}(?: of|\.)?[-/ ]?{_MONTH_NAME},?[-/ ]?{_ANY_YEAR}"),
    _dated(f"{_MONTH_NAME}[-/ ] ?{_ORDINAL_DAY}(?:, ?|[-/ ]){_ANY_YEAR}"),
    _dated(f"{_YEAR}[-/ ]{_MONTH_NAME}[-/ ]{_DAY}"),
    f"^(?:{_WEEKDAY} )?{_MONTH_NAME} +{_DAY} {_CLOCK} {_YEAR}$",
    rf"^{_YEAR}[-/](?P<m>\d\d)$",
    f"^{_MONTH_NAME},?[- ]{_YEAR}$",
)
#: The spellings that only the order of their parts tells apart.
ORDERS = {
    "day_first": _dated(f"{_DAY}{_GAP}{_MONTH}{_GAP}{_ANY_YEAR}"),
    "month_first": _dated(f"{_MONTH}{_GAP}{_DAY}{_GAP}{_ANY_YEAR}"),
    "year_first": _dated(f"{_SHORT_YEAR}{_GAP}{_MONTH}{_GAP}{_DAY}"),
}

_DIRECTIVES = {
    **{"Y": _YEAR, "y": _SHORT_YEAR, "m": _MONTH, "b": _MONTH_NAME, "B": _MONTH_NAME, "d": _DAY},
    **{"H": r"(?P<H>\d\d?)", "I": r"(?P<H>\d\d?)", "M": r"(?P<M>\d\d?)", "S": r"(?P<S>\d\d?)"},
    **{"f": r"\d+", "p": _HALF, "z": _ZONE, "Z": _ZONE, "a": _WEEKDAY, "A": _WEEKDAY, "%": "%"},
}


def from_strftime(format: str) -> str:
    """Converts a format to a pattern. Raises ValueError for one that cannot give a date.

    Arrow's own `strptime` would not do: it reads 31 February as a day in March.
    """
    pattern = ""
    for directive, literal in re.findall("%(.?)|([^%]+)", format):
        if not literal and directive not in _DIRECTIVES:
            known = " ".join(f"%{letter}" for letter in _DIRECTIVES)
            raise ValueError(f"%{directive} is not understood. Choose from: {known}.")
        pattern += _DIRECTIVES.get(directive) or " +".join(
            map(re.escape, re.split(" +", literal.lower()))
        )
    groups = re.findall(r"\(\?P<(\w)>", pattern)
    if "Y" not in groups or len(set(groups)) < len(groups):
        raise ValueError(f"'{format}' must give the year, and no part twice. %m is the month.")
    if "%I" in format and "p" not in groups:
        raise ValueError(f"'{format}' has %I without %p. For a 24-hour clock, write %H.")
    # Where no mark parts two numbers, only their widths tell where one ends.
    touching = r"(?:\(\?P<\w>\\d(?:\\d\??|\{4\})\)){2,}"
    return f"^{re.sub(touching, lambda run: run[0].replace('?)', ')'), pattern)}$"

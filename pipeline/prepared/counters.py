"""Defines the names in a manifest's `counters`.

A plain name counts rows that were dropped, and these add up to `filtered`. A name with a slash,
such as `join/films/unmatched`, counts something else.
"""

from collections.abc import Mapping

MISSING_LABEL, MISSING_CLIENT, MISSING_TIME = "missing_label", "missing_client", "missing_time"
EXCLUDED_CLIENT, TRANSFORM = "excluded_client", "transform"
MIN_EXAMPLES, MAX_EXAMPLES = "min_examples", "max_examples"
BUILT_IN = (
    MISSING_LABEL,
    MISSING_CLIENT,
    MISSING_TIME,
    EXCLUDED_CLIENT,
    TRANSFORM,
    MIN_EXAMPLES,
    MAX_EXAMPLES,
)
#: Of questions that are cut into windows: the examples beyond one a row, and kinds of question.
EXTRA_WINDOWS, UNANSWERABLE = "questions/extra_windows", "questions/unanswerable"
INSIDE_TOKEN, IN_NO_WINDOW = "questions/answer_inside_token", "questions/answer_in_no_window"
CUT_QUESTION, LONG_ANSWER = "questions/cut", "questions/long_answer"


def unmatched(join: str) -> str:
    """Names the counter of the rows that the join of this name drops."""
    return f"unmatched_{join}"


def replaced(column: str) -> str:
    """Names the counter of rows in which the transform replaces a column that it is not given."""
    return f"replaced/{column}"


def dropped(counters: Mapping[str, int]) -> dict[str, int]:
    """Returns the `counters` that count dropped rows."""
    return {name: count for name, count in counters.items() if "/" not in name}

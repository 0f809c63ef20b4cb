"""Makes a row of each question in an article, or says what is wrong with it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from pipeline.questions.question import Question
from pipeline.sources.jsonl.objects import Object

#: The column that holds a question whole, for a feature of type `windows`.
WHOLE = "qa"
#: The columns that every file has.
USUAL = (WHOLE, "id", "title", "context", "question", "answer", "is_impossible")


@dataclasses.dataclass(frozen=True)
class SquadRow:
    """Holds a row. `raw` is its part of the file, and `fault` any reason to reject it."""

    cells: Object
    raw: Any
    fault: str | None = None


def entries(article: Object, *, with_answers: bool) -> Iterator[SquadRow]:
    """Yields a row a question. A part that holds no list of questions is one rejected row."""
    title = article.get("title")
    title = title[:80] if isinstance(title, str) else "no title"
    if type(paragraphs := article.get("paragraphs")) is not list:
        yield SquadRow({}, article, f"the article {title!r} has no list of paragraphs")
        return
    for number, paragraph in enumerate(paragraphs, 1):
        place = f"{title}, paragraph {number}"
        if type(paragraph) is not dict or type(paragraph.get("qas")) is not list:
            yield SquadRow({}, paragraph, f"{place!r} has no list of questions under qas")
            continue
        shared = _without(article, "paragraphs") | _without(paragraph, "qas")
        for count, raw in enumerate(paragraph["qas"], 1):
            try:
                yield SquadRow(_cells(shared, raw, with_answers), raw)
            except ValueError as error:
                yield SquadRow({}, raw, f"{f'{place}, question {count}'!r} {error}")


def _cells(shared: Object, raw: Any, with_answers: bool) -> Object:
    if type(raw) is not dict:
        raise ValueError("is not a JSON object")
    cells = shared | {"id": None} | raw  # An article's id is not its questions'.
    question = Question.of(cells | {"answers": _answers(raw) if with_answers else []})
    answer = question.answers[0].text if question.answers else None
    is_impossible = answer is None if with_answers else None
    return cells | {"answer": answer, "is_impossible": is_impossible, WHOLE: question.as_cell()}


def _answers(raw: Object) -> Any:
    """A file whose answers are withheld must not pass for one of unanswerable questions."""
    answers, flag = raw.get("answers"), raw.get("is_impossible")
    flag = "false" if flag is None else str(flag).lower()
    if flag in ("true", "1"):
        # Some tools write a blank answer at -1.
        if type(answers) is list and any(type(a) is not dict or a.get("text") for a in answers):
            raise ValueError("has an answer, although is_impossible is true")
        return []
    if flag not in ("false", "0"):
        raise ValueError("has an is_impossible that is neither true nor false")
    if not answers:
        raise ValueError("has no answer. If its context holds none, set is_impossible to true")
    return answers


def _without(keys: Object, key: str) -> Object:
    return {name: value for name, value in keys.items() if name != key}

"""Stores a question as one cell of text: a JSON object with SQuAD's own keys."""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

_SURROGATE = re.compile("[\ud800-\udfff]")


class Answer(NamedTuple):
    """Holds an answer's text, and its `start` among the context's characters, from 0."""

    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclasses.dataclass(frozen=True)
class Question:
    """Holds a question, its context and its gold `answers`: none if the context has none."""

    id: str
    text: str
    context: str
    answers: tuple[Answer, ...]

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> Self:
        """Builds a question. Raises ValueError with a clause that follows "the question"."""
        text, context, given = keys.get("question"), keys.get("context"), keys.get("answers")
        for key, value in (("question", text), ("context", context)):
            if not (isinstance(value, str) and value.strip()):
                raise ValueError(f"has no text under {key}")
        if not isinstance(given, list):
            raise ValueError("has no list of answers")
        id = "" if keys.get("id") is None else str(keys["id"])
        if _SURROGATE.search(f"{id}{text}{context}"):
            raise ValueError("holds half of a surrogate pair, which is not text")
        return cls(id, str(text), str(context), tuple(_answer(a, str(context)) for a in given))

    @classmethod
    def parse(cls, cell: str | bytes | None) -> Self:
        try:
            keys = json.loads(cell or "")
        except (ValueError, RecursionError):
            keys = None
        if not isinstance(keys, dict):
            raise ValueError("is not a JSON object")
        return cls.of(keys)

    def as_cell(self) -> str:
        answers = [{"text": text, "answer_start": start} for text, start in self.answers]
        keys = {"id": self.id, "question": self.text, "answers": answers, "context": self.context}
        return json.dumps(keys)  # In ASCII, so that no respelling moves an answer.


def _answer(keys: Any, context: str) -> Answer:
    text = keys.get("text") if isinstance(keys, dict) else None
    if not (isinstance(text, str) and text.strip()):
        raise ValueError("has an answer with no text")
    if not (number := re.fullmatch(r"([0-9]{1,12})(\.0*)?", str(keys.get("answer_start")))):
        raise ValueError("has an answer whose answer_start is not a whole number from 0")
    start = int(number[1])
    if not context.startswith(text, start):
        if text not in context:
            raise ValueError("has an answer that is nowhere in its context")
        raise ValueError(
            "has an answer that is not at its answer_start, which must count the context's "
            "characters from 0"
        )
    return Answer(text.strip(), start + len(text) - len(text.lstrip()))

"""Defines the head for two logits a token: that the answer starts, and that it ends, there."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from keras import ops

from models.heads import Sums
from models.metrics.joining import Answers, JoiningHead
from models.question_answering import decoding, scores
from models.question_answering.decoding import Candidate
from pipeline.encoders.windows import WindowEncoder, questions_in
from pipeline.questions.question import Question

#: Each state has one number for the questions that have an answer, and one for the others.
_JOINED = ("questions", "exact_match", "f1")


class SpanHead(JoiningHead):
    """Finds spans in the windows of `feature`. Without a `null_threshold`, it always answers."""

    def __init__(
        self,
        feature: str,
        encoder: WindowEncoder,
        n_best: int,
        max_answer_length: int,
        null_threshold: float | None,
    ) -> None:
        self._feature, self._encoder, self._null_threshold = feature, encoder, null_threshold
        self._n_best, self._longest = n_best, max_answer_length

    def loss(self, labels: Any, outputs: Any) -> Any:
        wanted = ops.one_hot(labels, outputs.shape[1])
        log_probs = ops.log_softmax(ops.transpose(outputs, (0, 2, 1)))
        return -ops.sum(wanted * log_probs, axis=(1, 2)) / 2

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        right = ops.all(ops.equal(ops.argmax(outputs, axis=1), labels), axis=-1)
        correct = ops.sum(ops.where(right, weights, 0.0))
        return {"correct": correct, **dict.fromkeys(_JOINED, ops.zeros(2))}

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        metrics, questions = {}, sums["questions"]
        if total := float(questions.sum()):
            metrics = {name: float(sums[name].sum()) / total for name in ("f1", "exact_match")}
            metrics["questions"] = round(total)
        if questions.all():
            for name in ("f1", "exact_match"):
                metrics[f"{name}_answerable"] = float(sums[name][0] / questions[0])
            metrics["exact_match_unanswerable"] = float(sums["exact_match"][1] / questions[1])
        return {**metrics, "window_accuracy": float(sums["correct"]) / examples}

    def interpret(self, outputs: Any) -> dict[str, Any]:
        return decoding.best_spans(outputs, self._n_best, self._longest)

    def describe(self) -> dict[str, Any]:
        return {
            "max_answer_length": self._longest,
            "null_threshold": self._null_threshold,
            "tokens": self._encoder.describe(),
        }

    def decode(self, outputs: Any) -> dict[str, np.ndarray]:
        """Returns the first and last token of a window's best span, as it has no text to give."""
        spans = self.interpret(outputs)
        ends = (np.asarray(spans[name])[:, 0] for name in ("first_tokens", "last_tokens"))
        return {"prediction": np.array(list(map("{}-{}".format, *ends)), object)}

    def join(self, records: Iterable[bytes], answers: Answers) -> dict[str, np.ndarray]:
        ranked = list(self._candidates(records, answers))
        listed = ([{"text": c.text, "probability": c.probability} for c in n] for _, n in ranked)
        return {
            "id": np.array([question.id for question, _ in ranked], object),
            "prediction": np.array([best.text for _, (best, *_) in ranked], object),
            "probability": np.array([best.probability for _, (best, *_) in ranked], np.float32),
            "answer_start": np.array([best.start for _, (best, *_) in ranked], object),
            "n_best": np.array([json.dumps(each, ensure_ascii=False) for each in listed], object),
        }

    def joined_sums(self, records: Iterable[bytes], answers: Answers) -> dict[str, np.ndarray]:
        sums = np.zeros((len(_JOINED), 2))
        for question, (best, *_) in self._candidates(records, answers):
            gold = [answer.text for answer in question.answers]
            sums[:, 0 if gold else 1] += (1, *scores.score(best.text, gold))
        return dict(zip(_JOINED, sums, strict=True))

    def _candidates(
        self, records: Iterable[bytes], answers: Answers
    ) -> Iterator[tuple[Question, list[Candidate]]]:
        done = 0
        for question, windows in questions_in(records, self._feature):
            own = {name: values[done : done + len(windows)] for name, values in answers.items()}
            yield question, decoding.n_best(question.context, windows, own, self._null_threshold)
            done += len(windows)

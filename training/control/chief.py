"""Runs a controller on a group: the chief keeps the run, and the others only train when it says.

Only the chief opens the run's folder, so the workers need no file system in common.
"""

import contextlib
import dataclasses
import io
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any

from pipeline.blocks import input_errors
from pipeline.config import describe_differences, differences
from pipeline.errors import Diverged, InputError, Terminated
from pipeline.prepared import dataset
from training import trees
from training.control import termination
from training.control.controller import Controller
from training.control.trainer import Trainer
from training.distribution.process_group import ProcessGroup, pack, unpack
from training.runs import writers
from training.runs.checkpoints import Attachment

log = logging.getLogger("fedbeam")

_ORDER, _STATE, _ATTACHMENT = "the next order", "the state", "the attachment"
_SIGTERM, _KEY = "whether to stop", "the key"
_PART_BYTES = 4 << 20


def run_on(
    group: ProcessGroup,
    controller: Controller,
    work: Callable[[Controller], dict[str, Any]],
    *,
    may_diverge: bool = False,
) -> dict[str, Any]:
    """Has the chief do `work` with the group. Every process calls this, and gets its result."""
    if group.size == 1:
        return work(controller)
    _check_same(group, controller)
    if not group.is_chief:
        log.info(
            "%s: worker %d follows the chief, which keeps the run.", controller.mode, group.rank
        )
        with termination.deferred() as sigterm, input_errors():
            return _follow(group, controller.trainer, sigterm, (Diverged,) * may_diverge)
    leader = _Leader(group, controller.trainer)
    try:
        result = work(dataclasses.replace(controller, trainer=leader))
    except Terminated as stop:
        group.announce(_ORDER, json.dumps({"terminated": stop.args}).encode())
        raise
    group.announce(_ORDER, json.dumps({"result": result}).encode())
    return result


def _check_same(group: ProcessGroup, controller: Controller) -> None:
    own = {**controller.config, "data": dataset.content_of(controller.manifest)}
    chief, *others = map(json.loads, group.gather("the config", json.dumps(own).encode()))
    for rank, other in enumerate(others, 1):
        if diffs := differences(chief, other):
            raise InputError(
                f"From the chief to worker {rank}, settings change: {describe_differences(diffs)}. "
                "Give every worker the same config and the same prepared data."
            )


class _Leader(Trainer):
    """Has the others advance whenever `trainer` does, starting from its state."""

    def __init__(self, group: ProcessGroup, trainer: Trainer) -> None:
        self._group, self._trainer, self._began = group, trainer, False
        self.attachment, self.guard = trainer.attachment, trainer.guard
        self.secret = trainer.secret

    def initialize(self) -> trees.Tree:
        return self._trainer.initialize()

    def restored(self, state: trees.Tree) -> None:
        self._trainer.restored(state)

    def advance(self, state: trees.Tree, start: int, stop: int) -> tuple[trees.Tree, writers.Row]:
        self._group.announce(_ORDER, json.dumps({"advance": [start, stop]}).encode())
        if not self._began:
            self._began = True
            if self.secret:
                self._group.announce(_KEY, self.secret.key)
            self._group.announce(_STATE, pack(trees.flatten(state)))
            if self.attachment:
                _send(self._group, self.attachment)
        return self._trainer.advance(state, start, stop)

    def evaluated(self, state: trees.Tree, row: writers.Row) -> trees.Tree:
        self._group.announce(_ORDER, json.dumps({"evaluated": row}).encode())
        return self._trainer.evaluated(state, row)

    def is_terminated(self) -> bool:
        self._group.announce(_ORDER, json.dumps({"report": _SIGTERM}).encode())
        return any(self._group.gather(_SIGTERM))

    def scores(self, done: int) -> writers.Row:
        return self._trainer.scores(done)

    def result(self, rows: Sequence[writers.Row]) -> dict[str, Any]:
        return self._trainer.result(rows)


def _follow(
    group: ProcessGroup,
    trainer: Trainer,
    sigterm: termination.Sigterm,
    harmless: Sequence[type[Exception]],
) -> dict[str, Any]:
    state: trees.Tree = {}
    while "result" not in (order := json.loads(group.announce(_ORDER))):
        if "terminated" in order:
            raise Terminated(*order["terminated"])
        if "report" in order:
            group.gather(_SIGTERM, b"1" * sigterm.came)
            continue
        if "evaluated" in order:
            state = trainer.evaluated(state, order["evaluated"])
            continue
        if not state:
            if trainer.secret:
                trainer.secret.key = group.announce(_KEY)
            leaves = unpack(group.announce(_STATE))
            state = trees.as_tensors(trees.unflatten(trainer.initialize(), leaves))
            trainer.restored(state)
            if trainer.attachment:
                _receive(group, trainer.attachment)
        with contextlib.suppress(*harmless):  # The chief meets the same, and says what is next.
            state, _ = trainer.advance(state, *order["advance"])
    return order["result"]


def _send(group: ProcessGroup, attachment: Attachment) -> None:
    """Sends an attachment in parts, as the whole may not fit in memory."""
    part = bytearray()
    for piece in attachment.dump():
        if len(part) >= _PART_BYTES and piece:
            group.announce(_ATTACHMENT, bytes(part))
            part.clear()
        part += piece
    if part:
        group.announce(_ATTACHMENT, bytes(part))


def _receive(group: ProcessGroup, attachment: Attachment) -> None:
    part = io.BytesIO()

    def read(count: int) -> bytes:
        nonlocal part
        content = part.read(count)
        while len(content) < count:
            part = io.BytesIO(group.announce(_ATTACHMENT))
            content += part.read(count - len(content))
        return content

    attachment.load(read)

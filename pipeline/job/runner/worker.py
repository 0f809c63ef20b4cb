"""Serves as a process of the local pool. It runs one task at a time, and does not import Beam."""

import dataclasses
import logging
import os
import pickle
import queue
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from pipeline.errors import InputError


@dataclasses.dataclass
class Reply:
    """Holds what came of a task.

    Attributes:
        logs: The level and text of each line that it logged.
        refusal: The message of its InputError.
        crash: Any other error, restated so that it is sure to be picklable.
    """

    outputs: list[Any] = dataclasses.field(default_factory=list)
    logs: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    refusal: str | None = None
    crash: Exception | None = None


def serve(descriptor: int) -> NoReturn:
    os.set_inheritable(descriptor, False)  # Or a task's own child could hide our end.
    driver = Connection(descriptor)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(driver, requests), daemon=True).start()
    log = logging.getLogger("fedbeam")
    log.setLevel(logging.INFO)
    log.propagate = False
    # The driver is still importing Beam, so there is time for this now.
    from pipeline.job.stages import finish  # noqa: F401

    while True:
        reply = Reply()
        log.handlers = [_Recorder(reply)]
        _perform(requests.get(), reply)
        try:
            driver.send(reply)
        except ConnectionError:
            os._exit(0)


def _listen(driver: Connection, requests: queue.SimpleQueue[bytes]) -> NoReturn:
    """Ends the process, even in the middle of a task, once the driver has gone in any way."""
    try:
        while True:
            requests.put(driver.recv_bytes())
    finally:
        os._exit(0)


def _perform(request: bytes, reply: Reply) -> None:
    try:
        task, *arguments = pickle.loads(request)
        reply.outputs.extend(task(*arguments))
    except InputError as error:
        reply.refusal = str(error)
    except OSError as error:  # Such as a full disk, which needs no traceback.
        reply.crash = OSError(str(error))
    except Exception:
        reply.crash = RuntimeError(f"A task failed in a worker process:\n{traceback.format_exc()}")


class _Recorder(logging.Handler):
    def __init__(self, reply: Reply) -> None:
        super().__init__()
        self._reply = reply

    def emit(self, record: logging.LogRecord) -> None:
        self._reply.logs.append((record.levelno, record.getMessage()))

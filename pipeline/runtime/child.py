"""Calls a function in a new process, and brings back its log and its result or its error."""

import logging
import logging.handlers
import multiprocessing
import sys
import traceback
import types
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from pipeline.errors import InputError
from pipeline.runtime import command, processes

log = logging.getLogger("fedbeam")

T = TypeVar("T")

# Unlike the start of `multiprocessing`, this does not run the caller's main script again.
_START = "import sys; sys.path[:] = {!r}; from pipeline.runtime.child import _serve; _serve({})"


def call_in_child(title: str, function: Callable[..., T], *arguments: Any) -> T:
    """Returns `function(*arguments)`, all of which must pickle. `title` names it in a message."""
    ours, theirs = multiprocessing.Pipe()
    program = [sys.executable, "-c", _START.format(list(map(str, sys.path)), theirs.fileno())]
    with ours, theirs, processes.guarded(program, pass_fds=[theirs.fileno()]) as child:
        theirs.close()
        try:
            ours.send((function, arguments))
            while isinstance(message := ours.recv(), logging.LogRecord):
                if log.isEnabledFor(message.levelno):
                    log.handle(message)
        except (EOFError, ConnectionError):
            raise OSError(f"{title}: its process {processes.ending(child.wait())}.") from None
    result, error = message
    if error:
        raise error
    return result


def _serve(descriptor: int) -> None:
    parent = Connection(descriptor)

    def work() -> None:
        queue: Any = types.SimpleNamespace(put_nowait=parent.send)
        log.handlers[:] = [logging.handlers.QueueHandler(queue)]
        function, arguments = parent.recv()
        try:
            parent.send((function(*arguments), None))
        except (InputError, OSError) as error:
            parent.send((None, error))
        except Exception:  # The parent may be unable to import its class.
            parent.send((None, RuntimeError(f"A child process failed.\n{traceback.format_exc()}")))

    command.execute(work)  # It quiets the libraries.

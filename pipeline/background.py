"""Works through an iterable in background threads, ahead of whoever reads the results."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

_END: Any = object()


def mapped(function: Callable[[T], U], items: Iterable[T], threads: int = 1) -> Iterator[U]:
    """Works like `map`, with so many calls under way. One more thread draws the `items`.

    Results keep their order, and an error is raised only in its turn.
    """
    source, under_way = iter(items), collections.deque[Future[U]]()
    drawing, working = (ThreadPoolExecutor(n, "fedbeam-read") for n in (1, threads))

    def result(drawn: Future[T]) -> Any:
        item = drawn.result()
        return _END if item is _END else function(item)

    def begin_next() -> None:
        under_way.append(working.submit(result, drawing.submit(next, source, _END)))

    try:
        for _ in range(threads):
            begin_next()
        while (done := under_way.popleft().result()) is not _END:
            begin_next()
            yield done
    finally:  # It may be one of these threads that collects the generator, so it must not wait.
        for pool in (working, drawing):
            pool.shutdown(wait=False)

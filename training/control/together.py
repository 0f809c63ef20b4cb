"""Takes several trials through their loops in step, so that one program can advance them all.

A trial's work is a generator, which pauses before each row and says what is `Due`.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeVar

from pipeline.errors import InputError, Terminated
from training.control.trainer import Due

T = TypeVar("T")
Work = Generator[Due, None, T]


def alone(work: Work[T]) -> T:
    """Does one trial's work to its end."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value


def in_step(
    works: Sequence[Work[T]], width: int, turn: Callable[[int], None] = lambda _: None
) -> Iterator[tuple[int, T | InputError]]:
    """Yields each trial's number as it ends, with its result or with what was wrong with it.

    Args:
        width: How many trials the program holds, however many have ended. Another number would be
            compiled anew, and round differently.
        turn: Hears which trial goes on next.
    """
    waiting: dict[int, Due] = {}
    ready, terminated = list(range(len(works))), None
    try:
        while ready:
            for number in ready:
                turn(number)
                waiting.pop(number, None)
                try:
                    waiting[number] = next(works[number])
                except StopIteration as end:
                    yield number, end.value
                except InputError as error:
                    yield number, error
                except Terminated as stop:  # The others have yet to write their checkpoints.
                    terminated = stop
            # Trials that resume from different checkpoints wait for the last to catch up.
            row = min(((due.start, due.stop) for due in waiting.values()), default=None)
            ready = sorted(n for n, due in waiting.items() if (due.start, due.stop) == row)
            if ready:
                waiting[ready[0]].trainer.begin_together([waiting[n] for n in ready], width)
    finally:
        for work in works:
            work.close()
    if terminated:
        raise terminated

"""Describes what a traced function does, as both back ends report it."""

from typing import NamedTuple


class Effects(NamedTuple):
    """Says what a function does beyond computing on its arguments, in any of its branches.

    Attributes:
        has_hidden_state: Whether it draws from a stateful generator or assigns to a variable.
        calls_python: Whether its graph runs only inside this process.
        variables: The ids of the framework's variables that it reads.
        fits_xla: Whether XLA has all its operations.
    """

    has_hidden_state: bool
    calls_python: bool
    variables: frozenset[int]
    fits_xla: bool

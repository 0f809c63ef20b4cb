"""States a private run's guarantee, in words and figures."""

import decimal
from collections.abc import Mapping
from typing import Any

#: The `privacy` of a `result.json`.
Privacy = Mapping[str, Any]


def show_epsilon(epsilon: float | None) -> str:
    """Formats epsilon rounded up, so that it never overclaims. None stands for infinity."""
    if epsilon is None:
        return "unbounded"
    return f"{float(decimal.Context(3, decimal.ROUND_CEILING).create_decimal(repr(epsilon))):g}"


def figures(privacy: Privacy) -> dict[str, str]:
    """Returns the guarantee's cells in a table of scores, by the heading of their row."""
    cells = {"Epsilon": show_epsilon(privacy["epsilon"]), "Delta": f"{privacy['delta']:.3g}"}
    if simulated := privacy.get("simulated"):
        cells["Simulated epsilon (no guarantee)"] = show_epsilon(simulated["epsilon"])
    return cells


def label(privacy: Privacy) -> str:
    """Returns the shortest label for a guarantee that does not claim a simulated epsilon."""
    return f"ε = {show_epsilon(privacy['epsilon'])}" + (
        ", simulated noise" if privacy.get("simulated") else ""
    )


def cost(privacy: Privacy) -> str:
    """Names the guarantee that was paid for, as in `privacy at epsilon 2`."""
    if simulated := privacy.get("simulated"):
        return (
            f"the noise of a simulated epsilon {show_epsilon(simulated['epsilon'])} "
            f"(really {show_epsilon(privacy['epsilon'])})"
        )
    return f"privacy at epsilon {show_epsilon(privacy['epsilon'])}"

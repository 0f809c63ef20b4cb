"""States a private run's guarantee, in words and figures."""

import decimal
import math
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
    if audit := privacy.get("audit"):
        cells["Audited epsilon (at least)"] = f"{audit['epsilon']:.3g}"
    if simulated := privacy.get("simulated"):
        cells["Simulated epsilon (no guarantee)"] = show_epsilon(simulated["epsilon"])
    return cells


def meaning(privacy: Privacy) -> str:
    """Says what epsilon means, by the best that any test of one client's presence can do."""
    epsilon, delta = privacy["epsilon"], privacy["delta"]
    # Each of a test's two errors is at least (1 - delta) / (1 + e^epsilon) where they are equal.
    right = 1 - (1 - delta) / (1 + math.exp(min(epsilon, 100))) if epsilon is not None else 1
    if right > 0.999:
        return "An epsilon this large promises next to nothing about any client."
    return (
        "Someone who has the model and everyone else's data, and must guess at even odds whether "
        f"one client took part, is right at most {math.ceil(1000 * right) / 10:g}% of the time, "
        "where a coin is right half of the time."
    )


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


def of_repeats(name: str, together: Privacy) -> str:
    """Says what repeats of a private run have spent between them."""
    return (
        f"The {together['repeats']} repeats of {name} together spend epsilon "
        f"{show_epsilon(together['epsilon'])} at delta {together['delta']:.3g}. That is the "
        "guarantee if more than one of their models is used, or one is picked among them."
    )

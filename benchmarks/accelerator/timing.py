"""Defines one side's timing of a workload, and lays out the tables that compare the sides."""

import dataclasses
import statistics
from collections.abc import Mapping
from typing import Any

from benchmarks.accelerator.workloads import Workload
from benchmarks.measurement import OURS


@dataclasses.dataclass(frozen=True)
class Timing:
    """Records one side's run of one workload. Times are in seconds.

    Attributes:
        steady: The time of a round, or a step. In a sweep, that of a round of all its trials.
        start_up: From the start of the process until it could begin to train.
        first: The first round, or loop of steps, which holds any compilation.
        scored: The rounds or steps after which it had this test `accuracy` and `loss`.
        weights: How many numbers its model has, to show that the sides have the same.
        setups: The steady time of each setup that was tried. The least is `steady`.
    """

    version: str
    device: str
    steady: float
    start_up: float
    first: float
    scored: int
    accuracy: float
    loss: float
    weights: int
    setups: dict[str, float] = dataclasses.field(default_factory=dict)


def steady(clock: Mapping[int, float]) -> float:
    """Returns the seconds a unit after the first fifth, from the time at which each had ended.

    It is the slope of a fitted line. Where one call trains many rounds, their rows come in bursts,
    so a median would be that of writing a row, and two end points would miss part of a call.
    """
    units = [unit for unit in clock if unit >= max(clock) / 5]
    return statistics.linear_regression(units, [clock[unit] for unit in units]).slope


def ratio(workload: Workload, sides: Mapping[str, Timing]) -> float | None:
    """Returns how many times as fast as the peer we are, if both were measured."""
    if {OURS, workload.peer} - sides.keys():
        return None
    return sides[workload.peer].steady / sides[OURS].steady


def verdict(workload: Workload, sides: Mapping[str, Timing]) -> str:
    if (times := ratio(workload, sides)) is None:
        return "not measured"
    return "met" if times >= workload.target else "missed"


def as_json(workload: Workload, sides: Mapping[str, Timing]) -> dict[str, Any]:
    return {
        "ratio": ratio(workload, sides),
        "target": workload.target,
        "verdict": verdict(workload, sides),
        "sketch_ms": workload.sketch,
        "config": workload.config(workload.length).values,
        "sides": {name: dataclasses.asdict(timing) for name, timing in sides.items()},
    }


def details(workload: Workload, sides: Mapping[str, Timing]) -> str:
    """Returns a Markdown table of one workload's sides."""
    unit = workload.unit
    lines = [
        f"| Side | ms a {unit} | Start-up, s | First call, s | Test accuracy | Test loss "
        f"| After {unit} | Weights | Version | Device |",
        "|---" * 10 + "|",
    ]
    lines += [
        f"| {name} | {_ms(t.steady)} | {t.start_up:.1f} | {t.first:.1f} | {t.accuracy:.2%} "
        f"| {t.loss:.3f} | {t.scored:,} | {t.weights:,} | {t.version} | {t.device} |"
        for name, t in sides.items()
    ]
    for name, timing in sides.items():
        if tried := "; ".join(f"{setup}: {_ms(x)}" for setup, x in timing.setups.items()):
            lines += ["", f"Setups of {name}, in ms. {tried}."]
    return "\n".join(lines)


def summary(workloads: Mapping[str, Workload], found: Mapping[str, Mapping[str, Timing]]) -> str:
    """Returns a Markdown table with each workload's ratio against its target."""
    lines = [
        "| Workload | fedbeam, ms | Sketch on an H100, ms | Peer | Peer, ms | Times as fast "
        "| Target | Verdict |",
        "|---" * 8 + "|",
    ]
    for name, sides in found.items():
        workload = workloads[name]
        ours, peer = (_ms(sides[x].steady) if x in sides else "" for x in (OURS, workload.peer))
        times = ratio(workload, sides)
        lines.append(
            f"| {name} | {ours} | {workload.sketch or ''} | {workload.peer} | {peer} "
            f"| {f'{times:.2f}' if times else ''} | {workload.target:g} "
            f"| {verdict(workload, sides)} |"
        )
    return "\n".join(lines)


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{2 if seconds < 0.1 else 0}f}"

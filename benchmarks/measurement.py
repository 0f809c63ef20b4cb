"""Defines a peer's measurement, and lays out the table that compares the peers."""

import dataclasses
import statistics
from collections.abc import Mapping

OURS = "fedbeam"
TFF = "tff"


@dataclasses.dataclass(frozen=True)
class Targets:
    """States how many times faster we mean to be than TFF, and than the fastest other peer."""

    tff: float
    others: float


@dataclasses.dataclass(frozen=True)
class Measurement:
    """Records one peer's run of one workload.

    Attributes:
        seconds: The time of each round, warm-up included.
        accuracy: The accuracy on the test split, after the last round.
        trials: Median seconds a round of each setup that was tried; the fastest was measured.
    """

    version: str
    seconds: list[float]
    accuracy: float
    trials: dict[str, float] = dataclasses.field(default_factory=dict)


def summarize(
    measurements: Mapping[str, Measurement], warm_up: int, targets: Targets | None = None
) -> str:
    """Returns a Markdown table and our speed-up over each peer, after `warm_up` rounds."""
    medians = {name: statistics.median(m.seconds[warm_up:]) for name, m in measurements.items()}
    means = {name: statistics.mean(m.seconds[warm_up:]) for name, m in measurements.items()}
    lines = [
        "| Peer | Version | Median s a round | Mean s a round | First round, s | Test accuracy |",
        "|---|---|---|---|---|---|",
        *(
            f"| {name} | {m.version} | {medians[name]:.4f} | {means[name]:.4f} "
            f"| {m.seconds[0]:.2f} | {m.accuracy:.2%} |"
            for name, m in measurements.items()
        ),
    ]
    speed_ups = {}
    for name, measurement in measurements.items():
        if name == OURS:
            continue
        by_median, by_mean = medians[name] / medians[OURS], means[name] / means[OURS]
        speed_ups[name] = min(by_median, by_mean)
        line = f"{name} takes {by_median:.2f} times as long by median, {by_mean:.2f} by mean."
        lines += ["", line]
        if trials := sorted(measurement.trials.items(), key=lambda trial: trial[1]):
            lines += ["", f"| Setup of {name}, fastest first | Median s a round |", "|---|---|"]
            lines += [f"| {setup} | {seconds:.4f} |" for setup, seconds in trials]
    if targets:
        lines += ["", _verdict("TFF", speed_ups.pop(TFF, None), targets.tff)]
        rival = "the fastest other peer"
        if speed_ups:
            rival += f" ({min(speed_ups, key=speed_ups.__getitem__)}, of {', '.join(speed_ups)})"
        lines += [_verdict(rival, min(speed_ups.values(), default=None), targets.others)]
    return "\n".join(lines)


def _verdict(rival: str, speed_up: float | None, target: float) -> str:
    start = f"- Against {rival}, the target of {target:g} times is"
    if speed_up is None:
        return f"{start} not measured."
    return f"{start} {'met' if speed_up >= target else 'missed'}: {speed_up:.2f}."
